if(NOT TARN_WITH_REFERENCE AND NOT TARN_WITH_ONEDNN AND NOT TARN_WITH_SIMD)
  message(FATAL_ERROR "Tarn needs a CPU backend: turn on TARN_WITH_REFERENCE, _ONEDNN or _SIMD.")
endif()

target_sources(tarn PRIVATE builtin.cpp)
add_subdirectory(mpi)

foreach(backend reference onednn simd cuda)
  string(TOUPPER TARN_WITH_${backend} option)
  if(${option})
    add_subdirectory(${backend})
    set_property(SOURCE builtin.cpp TARGET_DIRECTORY tarn APPEND PROPERTY COMPILE_DEFINITIONS ${option})
  endif()
endforeach()
