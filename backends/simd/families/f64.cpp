// The kernels for sums and maxima in f64.

#define TARN_REAL double
#define TARN_TAKES_MINIMA false
#include "backends/simd/kernel_family.hpp"
