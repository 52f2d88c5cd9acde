#pragma once

#include "tarn/tensor.hpp"

namespace tarn::nn {

/// What a model and its loss get in one step. The first axis of each tensor counts the samples.
struct Batch {
  Tensors inputs;
  Tensors targets;

  /// How many samples it has.
  int64_t size() const {
    const bool has_axis = !inputs.empty() && inputs[0].shape().rank() > 0;
    return has_axis ? inputs[0].shape()[0] : 1;
  }
};

}  // namespace tarn::nn
