add_library(tarn_conformance
  src/function_cases.cpp
  src/functions.cpp
  src/graph_sweep.cpp
  src/harness.cpp
  src/known_cases.cpp
  src/operator_sweep.cpp
  src/pool_check.cpp
  src/pool_sweep.cpp
  src/random_fused.cpp)
add_library(tarn::conformance ALIAS tarn_conformance)
set_target_properties(tarn_conformance PROPERTIES EXPORT_NAME conformance)
target_include_directories(tarn_conformance PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tarn_conformance PUBLIC tarn
  PRIVATE OpenMP::OpenMP_CXX $<BUILD_INTERFACE:fmt::fmt> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
tarn_compile_by_folder(tarn_conformance)
tarn_embed(tarn_conformance cases.json)
tarn_public_headers(tarn_conformance include)
