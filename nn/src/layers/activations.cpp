#include "tarn/nn/activations.hpp"

#include "nn/src/config/fields.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

Field dim_field(std::optional<int64_t>& dim) {
  return {.key = "dim",
          .member = &dim,
          .about = "The axis that sums to 1. Without it: 0 for an input with 1 or 3 axes, else 1.",
          .presence = Field::when_set};
}

int64_t softmax_axis(std::optional<int64_t> dim, const Tensor& x) {
  return dim.value_or(x.shape().rank() == 1 || x.shape().rank() == 3 ? 0 : 1);
}

}  // namespace

Fields ReLUConfig::fields() { return {inplace_field(inplace)}; }
Tensor ReLUConfig::apply(const Tensor& x) { return relu(x); }

Fields ReLU6Config::fields() { return {inplace_field(inplace)}; }
Tensor ReLU6Config::apply(const Tensor& x) { return relu6(x); }

Fields SiLUConfig::fields() { return {inplace_field(inplace)}; }
Tensor SiLUConfig::apply(const Tensor& x) { return silu(x); }

Fields HardswishConfig::fields() { return {inplace_field(inplace)}; }
Tensor HardswishConfig::apply(const Tensor& x) { return hardswish(x); }

Fields HardsigmoidConfig::fields() { return {inplace_field(inplace)}; }
Tensor HardsigmoidConfig::apply(const Tensor& x) { return hardsigmoid(x); }

Fields MishConfig::fields() { return {inplace_field(inplace)}; }
Tensor MishConfig::apply(const Tensor& x) { return mish(x); }

Tensor SigmoidConfig::apply(const Tensor& x) { return sigmoid(x); }
Tensor TanhConfig::apply(const Tensor& x) { return tanh(x); }

Fields LeakyReLUConfig::fields() {
  return {{.key = "negative_slope",
           .member = &negative_slope,
           .about = "The factor on negative inputs."},
          inplace_field(inplace)};
}
Tensor LeakyReLUConfig::apply(const Tensor& x) const { return leaky_relu(x, negative_slope); }

Fields ELUConfig::fields() {
  return {{.key = "alpha", .member = &alpha, .about = "Very negative inputs give minus this."},
          inplace_field(inplace)};
}
Tensor ELUConfig::apply(const Tensor& x) const { return elu(x, alpha); }

Fields SoftplusConfig::fields() {
  return {{.key = "beta", .member = &beta, .about = "How sharp the bend is."},
          {.key = "threshold",
           .member = &threshold,
           .about = "Where `beta * x` passes this, the result is x."}};
}
Tensor SoftplusConfig::apply(const Tensor& x) const { return softplus(x, beta, threshold); }

Fields GELUConfig::fields() {
  return {{.key = "approximate",
           .member = &approximate,
           .about = "The exact form, or the one with tanh.",
           .presence = Field::when_set,
           .choices = {"none", "tanh"}}};
}
Tensor GELUConfig::apply(const Tensor& x) const {
  return approximate == "tanh" ? gelu_tanh(x) : gelu(x);
}

Fields SoftmaxConfig::fields() { return {dim_field(dim)}; }
Tensor SoftmaxConfig::apply(const Tensor& x) const { return softmax(x, softmax_axis(dim, x)); }

Fields LogSoftmaxConfig::fields() { return {dim_field(dim)}; }
Tensor LogSoftmaxConfig::apply(const Tensor& x) const {
  return log_softmax(x, softmax_axis(dim, x));
}

Fields PReLUConfig::fields() {
  return {
      {.key = "num_parameters",
       .member = &num_parameters,
       .about = "1, or the input's channels.",
       .least = 1},
      {.key = "init", .member = &initial_slope, .about = "The slope that training starts from."}};
}

PReLU::PReLU(const PReLUConfig& config) : Layer(config) {
  add_parameter({.name = "weight",
                 .value = Tensor::placeholder({{config.num_parameters}}),
                 .spread = 0.1,
                 .centre = config.initial_slope,
                 .initial = Distribution{config.initial_slope}});
}

Tensor PReLU::compute(const Tensor& x) const { return prelu(x, parameter("weight")); }

}  // namespace tarn::nn
