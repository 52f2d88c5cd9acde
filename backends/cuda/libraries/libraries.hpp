#pragma once

// The operators that run on cuDNN and cuBLAS.

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

Prepared kernel_for(const Gpu& gpu, const Matmul& op);
/// A pass without a layer's bias, sum or activation is a layer that has none.
Prepared kernel_for(Backend& backend, const Gpu& gpu, const ConvolutionLayer& asked);

/// How many convolutions this process has tuned.
int64_t tunings();

}  // namespace tarn::cuda
