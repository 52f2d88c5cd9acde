# An example, and a test that runs it from the project's root and expects a match in its output.
function(tarn_example name source expected)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tarn::tarn)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME example.${name} COMMAND ${name} ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(example.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}" SKIP_REGULAR_EXPRESSION "^skipped: ")
endfunction()

tarn_example(compose compose.cpp "y .8, 64, 1, 1., dx .8, 64, 56, 56.")
tarn_example(load_json load_json.cpp "f32.1, 3, 2, 2. channels_last on cpu: 0.5 0.5")
tarn_example(summary summary.cpp "Parameters: 11,689,512")
tarn_example(custom_module custom_module.cpp "neck +Pyramid +.1, 16, 20, 20. +768 +307,200.*f32.1, 16, 1, 1. on cpu")
tarn_example(squeeze_excite squeeze_excite.cpp "Parameters: 2,128.*fc2.weight: f32.64, 16, 1, 1.")
tarn_example(demo demo.cpp "reference +[0-9]+ us.*Wrote" configs/thumbnail.json ${CMAKE_CURRENT_BINARY_DIR}/demo.png)

tarn_example(classify classify/classify.cpp "^ 25.9% +5 +electric ray" tests/data/flatten.json tests/data/empty.safetensors tests/data/grey.png)
tarn_embed(classify classify/imagenet_classes.txt)

# These two need data and weights that the project does not ship.
tarn_example(fashion_mnist fashion_mnist.cpp "^usage: ")
tarn_example(fine_tune fine_tune.cpp "^usage: ")

# A folder of classes, with one class in it.
file(COPY ${PROJECT_SOURCE_DIR}/tests/data/pictures DESTINATION classes)
tarn_example(loader_speed loader_speed.cpp "^[1-9][0-9]* pictures a second" ${CMAKE_CURRENT_BINARY_DIR}/classes 1)

tarn_example(custom_backend custom_backend/custom_backend.cpp "on simple: 4 2 2 1.* passed, 0 failed")
target_link_libraries(custom_backend PRIVATE tarn::conformance)

if(TARN_WITH_CUDA)
  tarn_example(cuda_stream cuda_stream.cpp "maxima: 5 8")
  target_link_libraries(cuda_stream PRIVATE CUDA::cudart)
endif()

include(${PROJECT_SOURCE_DIR}/tests/package/readme.cmake)
readme_program(${PROJECT_SOURCE_DIR}/README.md readme.cpp printed)
tarn_example(readme ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp "${printed}")

# Each C++ block of the library's manual is a scope in one program.
set(manual)
foreach(page library training distributed pooling from-pytorch)
  file(READ ${PROJECT_SOURCE_DIR}/docs/${page}.md text)
  string(APPEND manual "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/${page}.md)
endforeach()
string(REGEX REPLACE "```cpp\n([^`]*)```" "*/ {\n\\1} /*" samples "${manual}")
file(CONFIGURE OUTPUT manual.cpp @ONLY CONTENT [[
#include <iostream>
#include <tarn/tarn.hpp>
using namespace tarn;
int main() { /* @samples@ */ std::cout << "all samples ran"; }
]])
tarn_example(manual ${CMAKE_CURRENT_BINARY_DIR}/manual.cpp "all samples ran")
