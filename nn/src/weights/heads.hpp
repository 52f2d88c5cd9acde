#pragma once

#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// The paths of the parameters of each linear layer or convolution whose `stored` tensors differ
/// from its own only in their number of outputs. Only a head can differ so alone: after any other
/// layer, the next one would differ in its inputs.
std::vector<std::string> resized_heads(const Module& model, const NamedTensors& stored,
                                       const std::string& prefix = "");

}  // namespace tarn::nn
