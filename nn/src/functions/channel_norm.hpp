#pragma once

#include "tarn/tensor.hpp"

namespace tarn::nn {

struct ChannelNormOptions {
  double eps;
  double momentum;
  /// Whether each sample has statistics of its own.
  bool per_instance = false;
};

struct ChannelNormalized {
  Tensor y;
  Tensor running_mean;
  Tensor running_variance;
};

/// Normalises each channel with x's own statistics, and moves the running ones towards those. All
/// but x may be undefined.
ChannelNormalized normalize_channels(const Tensor& x, const Tensor& running_mean,
                                     const Tensor& running_variance, const Tensor& weight,
                                     const Tensor& bias, const ChannelNormOptions& options);

}  // namespace tarn::nn
