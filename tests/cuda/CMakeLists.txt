find_package(CUDAToolkit REQUIRED)

tarn_test_program(cuda choice_test.cpp compile_test.cpp design_test.cpp runtime_test.cpp
  streams_test.cpp)
target_link_libraries(tarn-cuda-tests PRIVATE CUDA::cudart)

tarn_test(cuda.without-gpu cuda cpu --test-suite=without-gpu)
tarn_test(cuda.runtime cuda cuda --test-suite=runtime)
tarn_test(cuda.streams cuda cuda --test-suite=streams)
tarn_test(cuda.designs cuda cuda --test-suite=designs)

# The code for older GPUs, on whichever one there is.
foreach(architecture 75 80)
  tarn_test(cuda.designs-as-${architecture} cuda cuda --test-suite=designs)
  set_property(TEST cuda.designs-as-${architecture} APPEND PROPERTY ENVIRONMENT TARN_CUDA_ARCH=${architecture})
endforeach()

if(TARN_WITH_CUDNN)
  target_sources(tarn-cuda-tests PRIVATE cudnn_test.cpp)
  tarn_test(cuda.cudnn cuda cuda --test-suite=cudnn)
  # It takes all the GPU's memory.
  set_property(TEST cuda.cudnn PROPERTY RUN_SERIAL ON)
  foreach(process first second)
    tarn_test(cuda.${process}-process cuda cuda --test-suite=second-process)
  endforeach()
  set_property(TEST cuda.first-process APPEND PROPERTY ENVIRONMENT TARN_TEST_FIRST_PROCESS=1)
  set_property(TEST cuda.first-process PROPERTY FIXTURES_SETUP filled-cache)
  set_property(TEST cuda.second-process PROPERTY FIXTURES_REQUIRED filled-cache)
endif()
