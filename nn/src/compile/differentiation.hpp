#pragma once

#include "nn/src/modules/bindings.hpp"
#include "nn/src/tensor_lists.hpp"
#include "tarn/nn/gradients.hpp"

namespace tarn::nn {

/// A model and its loss as a function of tensors alone, which can run at once or be traced.
struct Differentiation {
  struct Arguments {
    /// Undefined outside training.
    Tensor key{};
    Tensors inputs{};
    /// Of the parameters.
    Tensors values{};
    Tensors targets{};
    /// If defined, a factor on all gradients.
    Tensor scale{};
  };

  struct Results {
    Tensor loss;
    Tensors outputs;
    /// Of the parameters that are not learned.
    Tensors statistics;
    /// Those that are not wanted are undefined.
    Tensors input_gradients;
    Tensors gradients;
  };

  const Module& model;
  const Loss& loss;
  const Parameters& parameters;
  bool for_inputs = false;
  /// Empty, or for each parameter whether it gets neither a gradient nor new statistics.
  std::vector<bool> frozen{};
  /// If set, the model gets its inputs and parameters in this type, and the loss gets outputs in at
  /// least f32.
  std::optional<DType> compute_type{};

  /// Without gradients.
  Results forward(const Arguments& arguments) const;
  Results both_passes(const Arguments& arguments) const;
};

}  // namespace tarn::nn
