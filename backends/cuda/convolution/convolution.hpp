#pragma once

// Here, a pass without a layer's bias, sum or activation is a layer that has none.

#include "backends/cuda/compiler.hpp"
#include "backends/cuda/libraries/libraries.hpp"

namespace tarn::cuda {

/// Chooses the format, and one of the kernels below or cuDNN's.
Prepared convolution_kernel(const Site& site, const ConvolutionLayer& asked);

/// Each of these is empty if it does not suit the layer.
std::optional<Kernel> depthwise_kernel(const Gpu& gpu, const ConvolutionLayer& layer);
std::optional<Kernel> folded_kernel(const Site& site, const ConvolutionLayer& layer);

Source depthwise_source(const Gpu& gpu, const Convolution& op, bool has_bias);

/// The plain pass, if that is all there is to the layer.
Op as_op(const ConvolutionLayer& layer);
/// From the kernel of the plain pass, one for the whole layer.
Kernel as_layer(const Gpu& gpu, const ConvolutionLayer& layer, Kernel pass);

}  // namespace tarn::cuda
