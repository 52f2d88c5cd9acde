#pragma once

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

Kernel kernel_for(const Gpu& gpu, const Fill& op);
Kernel kernel_for(const Gpu& gpu, const Copy& op);

}  // namespace tarn::cuda
