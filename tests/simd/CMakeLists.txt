tarn_test_program(simd products_test.cpp targets_test.cpp)
tarn_test(simd.targets simd simd)
