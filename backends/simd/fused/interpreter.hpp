#pragma once

#include "backends/simd/fused/arithmetic.hpp"
#include "tarn/backend.hpp"

namespace tarn::simd {

/// An output may be the very memory of an input, if the program stores one value, last.
Prepared interpreted(const Fused& op, const Arithmetic& arithmetic);

}  // namespace tarn::simd
