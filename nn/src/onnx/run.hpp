#pragma once

#include "nn/src/onnx/network.hpp"

namespace tarn::nn::onnx {

/// What all copies of an imported model share.
struct Schedule {
  Network network;
  /// In the order of the model's parameters.
  std::vector<Id> parameters{};
  /// For each node, the values that it is the last to read.
  std::vector<std::vector<Id>> ends{};
};

/// Each descendant of an imported model is one of these.
class Placed : public MultiModule {
 public:
  /// For a layer, that of its node in the main graph.
  std::optional<std::size_t> position;
};

/// Runs the nodes in order, each as the descendant that stands for it.
Tensors run_model(const Module& model, const Schedule& schedule, const Tensors& inputs);

}  // namespace tarn::nn::onnx
