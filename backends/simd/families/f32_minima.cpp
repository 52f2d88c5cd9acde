// The kernels for minima in f32, for the 16-bit types too.

#define TARN_REAL float
#define TARN_TAKES_MINIMA true
#include "backends/simd/kernel_family.hpp"
