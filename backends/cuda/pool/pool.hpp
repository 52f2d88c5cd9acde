#pragma once

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

Kernel kernel_for(const Gpu& gpu, const Pool& op);
Kernel kernel_for(const Gpu& gpu, const PoolVariant& op);
Kernel kernel_for(const Gpu& gpu, const PoolBackward& op);

}  // namespace tarn::cuda
