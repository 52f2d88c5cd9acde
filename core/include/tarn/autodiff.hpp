#pragma once

// Gradients of plain functions. tarn/nn/gradients.hpp has those of models.

#include <functional>

#include "tarn/tensor.hpp"

namespace tarn {

using TensorFunction = std::function<Tensors(const Tensors&)>;

/// The gradient of the one number that `function` gives, for each input. It is undefined for an
/// input that is not floating-point.
Tensors gradients(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs);

/// The same values, which gradients treat as constants.
Tensor stop_gradient(const Tensor& x);

/// What a gradient of your own is worked out from.
struct GradientCall {
  const Tensors& inputs;
  const Tensors& outputs;
  /// One for each output.
  const Tensors& dy;
};

/// Returns `function(inputs)`, whose gradients, one for each input, come from `gradient`. That runs
/// later, so it must capture by value.
Tensors custom_gradient(const TensorFunction& function, const Tensors& inputs,
                        std::function<Tensors(const GradientCall&)> gradient);

}  // namespace tarn
