// The kernels for minima in f64.

#define TARN_REAL double
#define TARN_TAKES_MINIMA true
#include "backends/simd/kernel_family.hpp"
