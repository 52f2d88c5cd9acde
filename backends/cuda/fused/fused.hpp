#pragma once

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// It is compiled when it is warmed up or first run. An output may be an input with the same
/// strides.
Prepared kernel_for(const Gpu& gpu, const Fused& op);

}  // namespace tarn::cuda
