#pragma once

#include "backends/cuda/gpu.hpp"
#include "backends/cuda/pool/task.hpp"

namespace tarn::cuda::pool {

/// A kernel with the image size as a constant is faster, but must be compiled for each size. So a
/// layer gets such kernels for its first few sizes, and for those that keep coming back. The others
/// share one that takes the size as an argument.
Kernel kernel_for_size(const Task& task, const Gpu& gpu);

}  // namespace tarn::cuda::pool
