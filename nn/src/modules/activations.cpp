#include "tarn/nn/activations.hpp"

#include "nn/src/config/fields.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {

Fields ReLUConfig::fields() { return {inplace_field(inplace)}; }
Tensor ReLUConfig::apply(const Tensor& x) { return activate(x, {Activation::relu}); }

Fields ReLU6Config::fields() { return {inplace_field(inplace)}; }
Tensor ReLU6Config::apply(const Tensor& x) { return activate(x, {Activation::relu6}); }

Fields LeakyReLUConfig::fields() {
  return {{.key = "negative_slope",
           .member = &negative_slope,
           .about = "The factor on negative inputs."},
          inplace_field(inplace)};
}
Tensor LeakyReLUConfig::apply(const Tensor& x) const {
  return activate(x, {Activation::leaky_relu, negative_slope});
}

Fields SiLUConfig::fields() { return {inplace_field(inplace)}; }
Tensor SiLUConfig::apply(const Tensor& x) { return activate(x, {Activation::silu}); }

Fields GELUConfig::fields() {
  return {{.key = "approximate",
           .member = &approximate,
           .about = "The exact form, or the one with tanh.",
           .presence = Field::when_set,
           .choices = {"none", "tanh"}}};
}
Tensor GELUConfig::apply(const Tensor& x) const {
  return activate(x, {approximate == "tanh" ? Activation::gelu_tanh : Activation::gelu});
}

Tensor SigmoidConfig::apply(const Tensor& x) { return activate(x, {Activation::sigmoid}); }

Fields SoftmaxConfig::fields() {
  return {{.key = "dim",
           .member = &dim,
           .about = "The axis that sums to 1. Without it: 0 for an input with 1 or 3 axes, else 1.",
           .presence = Field::when_set}};
}
Tensor SoftmaxConfig::apply(const Tensor& x) const {
  const int rank = x.shape().rank();
  return softmax(x, dim.value_or(rank == 1 || rank == 3 ? 0 : 1));
}

}  // namespace tarn::nn
