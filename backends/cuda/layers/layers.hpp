#pragma once

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// Any operator of the layers round pooling.
Prepared prepare_layer(Backend& backend, const Gpu& gpu, const Op& op);

/// y = activation(x + addend + bias), with one bias for each position of axis 1.
/// In: x, then the addend and the bias, each of which may be null. Out: y, which may be x.
Kernel add_and_activate(const Gpu& gpu, const TensorType& type, const Activation& activation);

/// On cuDNN and cuBLAS.
Prepared convolution(Backend& backend, const Gpu& gpu, const Conv& asked);
Prepared inner_product(const Gpu& gpu, const InnerProduct& op);

}  // namespace tarn::cuda
