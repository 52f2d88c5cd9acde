find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

add_test(NAME manual.links COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/links.py)
add_test(NAME manual.chart COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/overview.py --check)

add_executable(tutorial ${PROJECT_SOURCE_DIR}/examples/tutorial/tutorial.cpp)
target_link_libraries(tutorial PRIVATE tarn::tarn)
set_target_properties(tutorial PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
add_dependencies(tutorial tarn_cli)
add_test(NAME manual.tutorial
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/tutorial.py $<TARGET_FILE:tutorial> $<TARGET_FILE:tarn_cli>)
