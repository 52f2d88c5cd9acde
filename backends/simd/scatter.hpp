#pragma once

#include "backends/simd/kernels.hpp"
#include "tarn/backend.hpp"

namespace tarn::simd {

/// The backward pass of max pooling.
Kernel scatter(const PoolBackward& op, Targets targets);

}  // namespace tarn::simd
