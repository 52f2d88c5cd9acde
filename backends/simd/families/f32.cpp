// The kernels for sums and maxima in f32, for the 16-bit types too.

#define TARN_REAL float
#define TARN_TAKES_MINIMA false
#include "backends/simd/kernel_family.hpp"
