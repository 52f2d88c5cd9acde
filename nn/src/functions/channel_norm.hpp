#pragma once

#include "tarn/nn/functions.hpp"

namespace tarn::nn {

struct BatchNormalized : Normalized {
  /// The factor that makes the variance unbiased. It is a tensor only if ranks share statistics.
  Operand correction;
};

/// As `normalize`, over axes that start with the batch's. If the ranks of a trainer are to share
/// their statistics, it is over all their samples.
BatchNormalized normalize_batch(const Tensor& x, const std::vector<int>& axes, const Tensor& weight,
                                const Tensor& bias, double eps);
/// Whether `normalize_batch` has only one value for each channel, given that this rank has `count`.
bool lacks_variance(const Tensor& x, double count);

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
