find_package(doctest REQUIRED)

set(skipped 77)

add_library(tarn_testing OBJECT support/main.cpp)
target_include_directories(tarn_testing PUBLIC . ${PROJECT_SOURCE_DIR})
target_compile_definitions(tarn_testing PUBLIC
  TARN_SKIPPED=${skipped} DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(tarn_testing PUBLIC tarn::conformance doctest::doctest fmt::fmt OpenMP::OpenMP_CXX)
# The tests' own code need not be fast, and builds in half the time like this.
target_compile_options(tarn_testing PUBLIC -O0)

# A doctest program, tarn-NAME-tests.
function(tarn_test_program name)
  add_executable(tarn-${name}-tests ${ARGN})
  target_link_libraries(tarn-${name}-tests PRIVATE tarn_testing)
endfunction()

# Runs a doctest program on a device, with any further arguments. Without the device it is skipped.
function(tarn_test name program device)
  add_test(NAME ${name} COMMAND tarn-${program}-tests ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TARN_TEST_DEVICE=${device} SKIP_RETURN_CODE ${skipped})
endfunction()

tarn_test_program(device devices/conformance_test.cpp)
foreach(device cpu simd onednn reference cuda)
  tarn_test(device.${device} device ${device})
endforeach()

if(TARN_WITH_SIMD)
  add_subdirectory(simd)
endif()
if(TARN_WITH_CUDA)
  add_subdirectory(cuda)
endif()
