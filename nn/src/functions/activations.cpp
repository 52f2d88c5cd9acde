// An activation is a formula. Its kernels and its gradient follow from that.

#include <cmath>
#include <numbers>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/convolution.hpp"
#include "core/src/ops/rules.hpp"
#include "nn/src/functions/softmax.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

/// The settings are the axis, and whether a row of nothing but -inf gives 0 instead of NaN.
Tensors softmax_of(const Tensors& inputs, const Settings& settings) {
  const Tensor x = inputs[0].to(at_least_f32(inputs[0].dtype()));
  const Axes axis = static_cast<int>(settings[0]);
  Tensor largest = x.max(axis, keep_axes);
  if (settings[1] != 0) largest = where(largest == -INFINITY, 0, largest);
  const Tensor powers = exp(x - largest);
  const Tensor total = powers.sum(axis, keep_axes);
  return {(powers * (settings[1] != 0 ? where(total == 0, 0, 1 / total) : 1 / total))
              .to(inputs[0].dtype())};
}

Tensors softmax_gradient(const Tensors& inputs, const Settings& settings) {
  const Tensor& dy = inputs[0];
  const Tensor y = inputs[1].to(at_least_f32(dy.dtype()));
  return {(y * (dy - (y * dy).sum(static_cast<int>(settings[0]), keep_axes))).to(dy.dtype())};
}

}  // namespace

Tensor relu6(const Tensor& x) {
  return formula([](const Tensor& v) { return where(v >= 6, 6, relu(v)); }, x);
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return formula([](const Tensor& v, double slope) { return where(v > 0, v, v * slope); }, x,
                 negative_slope);
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  const bool is_one = weight.shape().elements() == 1;
  if (!is_one && (x.shape().rank() < 2 || x.shape()[1] != weight.shape().elements()))
    throw InvalidArgument("the slopes " + to_string(weight.shape()) +
                          " are not one for each channel of " + to_string(x.shape()));
  const Body body = [](const Tensors& inputs, const Settings&) {
    return Tensors{where(inputs[0] > 0, inputs[0], inputs[0] * inputs[1])};
  };
  return composite(body,
                   {x, is_one ? reshaped(weight, {}) : per_channel(weight, x.shape().rank())})[0];
}

Tensor elu(const Tensor& x, double alpha) {
  // The branch that is not taken must stay finite, or its gradient would be 0 times infinity.
  return formula([](const Tensor& v,
                    double depth) { return where(v > 0, v, expm1(where(v > 0, 0, v)) * depth); },
                 x, alpha);
}

Tensor silu(const Tensor& x) {
  return formula([](const Tensor& v) { return v * sigmoid(v); }, x);
}

Tensor gelu(const Tensor& x) {
  return formula(
      [](const Tensor& v) { return v * (erf(v * (1 / std::numbers::sqrt2)) * 0.5 + 0.5); }, x);
}

Tensor gelu_tanh(const Tensor& x) {
  // (1 + tanh(z)) / 2 is sigmoid(2 z).
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return formula(
      [](const Tensor& v) { return v * sigmoid(v * (v * v * (0.044715 * slope) + slope)); }, x);
}

Tensor hardsigmoid(const Tensor& x) {
  return formula([](const Tensor& v) { return relu6(v + 3) * (1.0 / 6); }, x);
}

Tensor hardswish(const Tensor& x) {
  return formula([](const Tensor& v) { return v * hardsigmoid(v); }, x);
}

Tensor softplus(const Tensor& x, double beta, double threshold) {
  return formula(
      [](const Tensor& v, double sharpness, double limit) {
        const Tensor is_linear = v * sharpness > limit;
        return where(is_linear, v,
                     log1p(exp(where(is_linear, 0, v * sharpness))) * (1 / sharpness));
      },
      x, beta, threshold);
}

Tensor mish(const Tensor& x) {
  return formula([](const Tensor& v) { return v * tanh(softplus(v)); }, x);
}

Tensor softmax_along(const Tensor& x, int axis, bool allows_empty_rows) {
  require_floating(x.type());
  const Settings settings{static_cast<double>(x.shape().resolve_axis(axis)),
                          allows_empty_rows ? 1.0 : 0.0};
  if (x.shape().elements() == 0) return x;
  // The gradient needs only the result, which the next layer mostly keeps anyway.
  return recorded(
      {x}, [&] { return composite(softmax_of, {x}, settings); },
      [&](const Tensors& outputs) {
        return Pullback{outputs, [settings](const Backward& call) {
                          return composite(softmax_gradient, {call.dy[0], call.kept[0]}, settings);
                        }};
      })[0];
}

Tensor softmax(const Tensor& x, int64_t axis) {
  return softmax_along(x, x.shape().resolve_axis(axis), false);
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  require_floating(x.type());
  const int along = x.shape().resolve_axis(axis);
  if (x.shape().elements() == 0) return x;
  return formula(
      [](const Tensor& given, double setting) {
        const Axes axes = static_cast<int>(setting);
        const Tensor wide = given.to(at_least_f32(given.dtype()));
        const Tensor shifted = wide - stop_gradient(wide).max(axes, keep_axes);
        return (shifted - log(exp(shifted).sum(axes, keep_axes))).to(given.dtype());
      },
      x, along);
}

Tensor activate(const Tensor& x, const Activation& activation) {
  switch (activation.kind) {
    case Activation::none: break;
    case Activation::relu: return relu(x);
    case Activation::relu6: return relu6(x);
    case Activation::leaky_relu: return leaky_relu(x, activation.negative_slope);
    case Activation::silu: return silu(x);
    case Activation::gelu: return gelu(x);
    case Activation::gelu_tanh: return gelu_tanh(x);
    case Activation::sigmoid: return sigmoid(x);
  }
  return x.clone();
}

}  // namespace tarn::nn
