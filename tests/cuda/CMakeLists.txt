find_package(CUDAToolkit REQUIRED)

tarn_test_program(cuda-compile compile_test.cpp)
target_link_libraries(tarn-cuda-compile-tests PRIVATE CUDA::cudart)
tarn_test(cuda.compile cuda-compile cpu)
