tarn_test_program(simd targets_test.cpp)
tarn_test(simd.targets simd simd)
