#include "backends/onednn/activation.hpp"

#include <cmath>

namespace tarn::onednn {
namespace {

void map_values(const float* x, float* y, int64_t count, auto function) {
#pragma omp parallel for if (count > 16384)
  for (int64_t i = 0; i < count; ++i) y[i] = function(x[i]);
}

}  // namespace

Activator::Activator(const Activation& activation) : activation_(activation) {
  switch (activation.kind) {
    case Activation::leaky_relu:
      alpha_ = static_cast<float>(activation.negative_slope);
      // With a slope of 0, oneDNN would run its ReLU.
      if (alpha_ != 0) algorithm_ = dnnl::algorithm::eltwise_relu;
      break;
    case Activation::silu:
      algorithm_ = dnnl::algorithm::eltwise_swish;
      alpha_ = 1;
      break;
    case Activation::gelu: algorithm_ = dnnl::algorithm::eltwise_gelu_erf; break;
    case Activation::gelu_tanh: algorithm_ = dnnl::algorithm::eltwise_gelu_tanh; break;
    default: break;
  }
}

Attributes Activator::attributes(bool accumulate) const {
  dnnl::post_ops steps;
  if (accumulate) steps.append_sum();
  if (is_primitive()) append_eltwise(steps, algorithm_, alpha_);
  Attributes result = shareable();
  result.set_post_ops(steps);
  return result;
}

Primitive Activator::primitive(const Layout& data) const {
  return Primitive([*this, data] {
    return describe_map<dnnl::eltwise_forward>(
        shareable(), std::tuple(dnnl::prop_kind::forward_inference, algorithm_), data, alpha_,
        0.0F);
  });
}

void Activator::finish(const float* x, float* y, int64_t count) const {
  switch (is_primitive() ? Activation::none : activation_.kind) {
    case Activation::leaky_relu:
      return map_values(x, y, count, [](float value) { return value < 0 ? value * 0 : value; });
    case Activation::relu:
      return map_values(x, y, count, [](float value) { return std::max(value, 0.0F); });
    case Activation::relu6:
      return map_values(x, y, count,
                        [](float value) { return std::min(std::max(value, 0.0F), 6.0F); });
    case Activation::sigmoid:
      return map_values(x, y, count, [](float value) { return 1 / (1 + std::exp(-value)); });
    default:
      if (x != y) std::copy_n(x, count, y);
  }
}

}  // namespace tarn::onednn
