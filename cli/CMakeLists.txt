find_package(ZLIB REQUIRED)

# The Python package has the command too.
add_library(tarn_commands STATIC
  command_line.cpp input_types.cpp inspect.cpp load_model.cpp run.cpp run_files.cpp
  train/batch_counters.cpp
  train/data.cpp
  train/dry_run.cpp
  train/history.cpp
  train/interrupt.cpp
  train/labels.cpp
  train/options.cpp
  train/outputs.cpp
  train/plot.cpp
  train/progress.cpp
  train/score.cpp
  train/tally.cpp
  train/train.cpp)
target_include_directories(tarn_commands PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(tarn_commands PRIVATE TARN_VERSION="${PROJECT_VERSION}")
target_link_libraries(tarn_commands PUBLIC tarn fmt::fmt
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB)
# The library does the work, and this builds several times faster unoptimised.
target_compile_options(tarn_commands PRIVATE -O0)
tarn_compile_by_folder(tarn_commands)

add_executable(tarn_cli main.cpp)
set_target_properties(tarn_cli PROPERTIES OUTPUT_NAME tarn)
target_link_libraries(tarn_cli PRIVATE tarn_commands)
