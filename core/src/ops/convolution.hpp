#pragma once

#include "tarn/tensor.hpp"

namespace tarn {

/// One pass, on the two tensors that it lists. Its result follows the format of the first.
Tensor convolve(Convolution op, Convolution::Pass pass, const Tensor& first, const Tensor& second);

/// The forward pass with a bias, which may be undefined.
Tensor convolve(const Convolution& op, const Tensor& x, const Tensor& filter, const Tensor& bias);

/// One value for each channel, shaped to broadcast against a tensor of `rank` axes.
Tensor per_channel(const Tensor& values, int rank);

}  // namespace tarn
