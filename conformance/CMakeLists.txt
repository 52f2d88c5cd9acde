add_library(tarn_conformance
  src/harness.cpp
  src/pool_check.cpp
  src/pool_sweep.cpp)
add_library(tarn::conformance ALIAS tarn_conformance)
set_target_properties(tarn_conformance PROPERTIES EXPORT_NAME conformance)
target_include_directories(tarn_conformance PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tarn_conformance PUBLIC tarn PRIVATE fmt::fmt OpenMP::OpenMP_CXX)
tarn_public_headers(tarn_conformance include)
