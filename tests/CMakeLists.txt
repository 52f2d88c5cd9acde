if(NOT TARN_WITH_REFERENCE)
  message(FATAL_ERROR "The tests compare with the reference backend: set TARN_BUILD_TESTS=OFF.")
endif()
find_package(doctest REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

set(skipped 77)

add_library(tarn_testing OBJECT support/main.cpp)
target_include_directories(tarn_testing PUBLIC . ${PROJECT_SOURCE_DIR})
target_include_directories(tarn_testing SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR})
target_compile_definitions(tarn_testing PUBLIC
  TARN_SKIPPED=${skipped} DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(tarn_testing PUBLIC tarn::conformance doctest::doctest fmt::fmt OpenMP::OpenMP_CXX)
# The tests' own code need not be fast, and builds in half the time like this.
target_compile_options(tarn_testing PUBLIC -O0)

# A doctest program, tarn-NAME-tests.
function(tarn_test_program name)
  add_executable(tarn-${name}-tests ${ARGN})
  target_link_libraries(tarn-${name}-tests PRIVATE tarn_testing)
  tarn_compile_by_folder(tarn-${name}-tests)
endfunction()

# Runs a doctest program on a device, with any further arguments. Without the device it is skipped.
function(tarn_test name program device)
  add_test(NAME ${name} COMMAND tarn-${program}-tests ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE ${skipped}
    ENVIRONMENT "TARN_TEST_DEVICE=${device};TARN_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache")
endfunction()

tarn_test_program(unit
  unit/checkpoint_test.cpp
  unit/cli_test.cpp
  unit/compile_test.cpp
  unit/config_test.cpp
  unit/data_test.cpp
  unit/disk_cache_test.cpp
  unit/files_test.cpp
  unit/gradients_test.cpp
  unit/graph_test.cpp
  unit/interop_test.cpp
  unit/losses_test.cpp
  unit/misuse_test.cpp
  unit/model_file_test.cpp
  unit/onnx_file_test.cpp
  unit/pictures_test.cpp
  unit/pool_test.cpp
  unit/pre_padding_test.cpp
  unit/recipe_test.cpp
  unit/releases_test.cpp
  unit/summary_test.cpp
  unit/train_command_test.cpp
  unit/weights_test.cpp)
set_source_files_properties(unit/cli_test.cpp unit/onnx_file_test.cpp unit/train_command_test.cpp PROPERTIES COMPILE_DEFINITIONS TARN_CLI="$<TARGET_FILE:tarn_cli>")
add_custom_command(OUTPUT ps_AF/LC_NUMERIC COMMAND localedef -i ps_AF -f UTF-8 ./ps_AF)
target_sources(tarn-unit-tests PRIVATE ps_AF/LC_NUMERIC)
set_source_files_properties(unit/misuse_test.cpp PROPERTIES COMPILE_DEFINITIONS TARN_LOCALES="${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(tarn-unit-tests tarn_cli)
target_link_libraries(tarn-unit-tests PRIVATE Eigen3::Eigen)
foreach(suite checkpoints cli compile configs data disk_cache files gradients graphs interop losses misuse
    model_files onnx_files pictures pooling pre_padding recipes releases summary train_command weights)
  tarn_test(unit.${suite} unit reference --test-suite=${suite})
endforeach()
tarn_test(cpu.releases unit cpu --test-suite=releases)

tarn_test_program(device
  devices/conformance_test.cpp
  devices/convolution_test.cpp
  devices/graph_test.cpp
  devices/network_test.cpp
  devices/onnx_test.cpp
  devices/optimizer_test.cpp
  devices/passes_test.cpp
  devices/pool_family_test.cpp
  devices/pooling_test.cpp
  devices/size_test.cpp
  devices/tensor_test.cpp
  devices/threads_test.cpp
  devices/training_test.cpp)
find_path(TARN_ONNX_TESTS test_add/model.onnx PATHS /usr/share/libonnx-testdata/data/node REQUIRED
  DOC "The folder of ONNX's node tests")
set_source_files_properties(devices/onnx_test.cpp PROPERTIES COMPILE_DEFINITIONS TARN_ONNX_TESTS="${TARN_ONNX_TESTS}")
# Each suite is a test of its own, so that one which a backend cannot run shows as a skip.
foreach(device cpu simd onednn reference cuda)
  foreach(suite tensors pooling networks huge)
    tarn_test(${device}.${suite} device ${device} --test-suite=${suite})
  endforeach()
endforeach()

foreach(device cpu reference cuda)
  tarn_test(${device}.graphs device ${device} --test-suite=graphs)
  tarn_test(${device}.pool_family device ${device} --test-suite=pool_family)
  tarn_test(${device}.training device ${device} --test-suite=training)
  tarn_test(${device}.onnx device ${device} --test-suite=onnx)
endforeach()
tarn_test(cpu.threads device cpu --test-suite=threads)
# As on a processor that has no instructions for 16-bit types.
tarn_test(cpu.training-as-avx2 device cpu --test-suite=training --test-case=*16*)
set_property(TEST cpu.training-as-avx2 APPEND PROPERTY ENVIRONMENT DNNL_MAX_CPU_ISA=AVX2)
if(TARN_WITH_ONEDNN)
  tarn_test(onednn.convolutions device onednn --test-suite=convolutions)
  # oneDNN has other kernels for each instruction set.
  foreach(suite convolutions networks threads)
    tarn_test(onednn.${suite}-as-avx2 device onednn --test-suite=${suite})
    set_property(TEST onednn.${suite}-as-avx2 APPEND PROPERTY ENVIRONMENT DNNL_MAX_CPU_ISA=AVX2)
  endforeach()
endif()

add_subdirectory(manual)
add_subdirectory(ranks)
if(TARN_WITH_SIMD)
  add_subdirectory(simd)
endif()
if(TARN_WITH_CUDA)
  add_subdirectory(cuda)
endif()
if(TARN_FUZZ)
  add_subdirectory(fuzz)
endif()
