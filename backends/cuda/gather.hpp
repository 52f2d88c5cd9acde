#pragma once

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

Kernel kernel_for(const Gpu& gpu, const Gather& op);
Kernel kernel_for(const Gpu& gpu, const ScatterAdd& op);
Kernel kernel_for(const Gpu& gpu, const Put& op);

}  // namespace tarn::cuda
