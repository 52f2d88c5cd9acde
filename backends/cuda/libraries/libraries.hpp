#pragma once

// The operators that run on cuDNN and cuBLAS.

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// Where kernels are tried out.
struct Site {
  Backend& backend;
  const Gpu& gpu;
};

Prepared cublas_product(const Site& site, const Matmul& op, bool has_bias);
/// In the operator's own format, which its weight has too.
Prepared cudnn_convolution(const Site& site, const ConvolutionLayer& layer);
Prepared cudnn_attention(const Site& site, const FusedAttention& op);

/// How many operators this process has tuned.
int64_t tunings();

}  // namespace tarn::cuda
