# MPI is loaded when it is needed, and takes no headers to build.
target_sources(tarn PRIVATE launcher.cpp)
if(TARN_WITH_MPI)
  target_sources(tarn PRIVATE transport.cpp)
  target_link_libraries(tarn PRIVATE ${CMAKE_DL_LIBS})
else()
  target_sources(tarn PRIVATE absent.cpp)
endif()
