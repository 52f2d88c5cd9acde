#pragma once

#include "nn/src/onnx/message.hpp"
#include "nn/src/onnx/network.hpp"

namespace tarn::nn::onnx {

/// The modules that a NodeProto is in, and then its own name, as far as its exporter says.
std::vector<Scope> path_of(const Message& node);

}  // namespace tarn::nn::onnx
