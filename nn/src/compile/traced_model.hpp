#pragma once

#include <exception>

#include "core/src/graph/graph.hpp"
#include "nn/src/modules/running.hpp"

namespace tarn::nn {

/// What a model does to some types of input, with its parameters as constants.
struct TracedModel {
  /// Only `with_values` may the graph's constants be read. `gaps` are the positions of inputs that
  /// are left out. Those of `read` that are defined stand in for their inputs.
  TracedModel(const Module& model, const std::vector<TensorType>& inputs, const Device& device,
              bool with_values, const std::vector<int>& gaps = {}, const Tensors& read = {});

  tarn::Graph graph;
  std::vector<Call> calls;
  /// Set if the model threw InvalidArgument, with the call that did.
  std::exception_ptr error;
  std::size_t failed_call = 0;
};

}  // namespace tarn::nn
