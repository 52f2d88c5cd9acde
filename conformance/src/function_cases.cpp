// A new function of tensors gets a line here.

#include "conformance/src/function_cases.hpp"

#include <tarn/nn/fractional_pool.hpp>
#include <tarn/nn/functions.hpp>
#include <tarn/nn/gem_pool.hpp>
#include <tarn/nn/pool.hpp>
#include <tarn/nn/unpool.hpp>

namespace tarn::conformance {
namespace {

using namespace nn;
using Mode = ResizeOptions::Mode;

Tensor indices(const Tensor& beside, const Shape& shape, const std::vector<int64_t>& values) {
  return Tensor::from(shape, values, beside.device());
}

Tensor pooled(const Tensor& x, const auto& config) { return config.init().forward(x); }

/// Values from `x[1]`, at the places of the maxima of `x[0]`.
template <int Rank>
Tensor unpooled(const Tensors& x, const Shape& output_size = {}) {
  const WithIndices both = pool_with_indices(x[0], MaxPoolConfig<Rank>{2}.resolve(x[0].shape()));
  return MaxUnpoolConfig<Rank>{.kernel_size = 2, .output_size = output_size}.apply(
      both.values * x[1], both.indices);
}

}  // namespace

#define CASE(shapes, ...)                                                        \
  FunctionCase {                                                                 \
    #__VA_ARGS__, shapes, [](const Tensors& x) -> Tensor { return __VA_ARGS__; } \
  }

const std::vector<FunctionCase>& function_cases() {
  using Shapes = std::vector<Shape>;
  static const Shapes one{{2, 3, 4}};
  static const Shapes two{{2, 1, 4}, {3, 1}};
  static const Shapes image{{1, 4, 4, 5}};
  static const Shapes last_axis{{2, 3, 4}, {4}, {4}};
  static const Shapes channels{{2, 4, 3}, {4}, {4}};
  static const Shapes batches{{2, 1, 3, 4}, {3, 4, 2}};
  static const Shapes dense{{2, 3, 4}, {5, 4}, {5}};
  static const Shapes attention{{2, 3, 4}, {2, 5, 4}, {2, 5, 2}, {3, 5}};
  static const Shapes line{{2, 4, 7}, {4, 2, 3}, {4}};
  static const Shapes plane{{1, 2, 5, 4}, {2, 2, 3, 2}, {2}};
  static const Shapes volume{{1, 2, 3, 3, 3}, {2, 2, 2, 2, 2}, {2}};
  static const Shapes with_number{{1, 2, 4, 5}, {1}};
  static const Shapes with_samples{{1, 2, 6, 7}, {1, 2, 2}};
  static const std::vector<FunctionCase> all{
      CASE(two, x[0] + x[1]),
      CASE(two, x[0] - x[1] * x[0]),
      CASE(two, x[0] / (x[1] + 2)),
      CASE(two, (x[0] * 5) % (x[1] - 2)),
      CASE(two, pow(x[0] + 2, x[1])),
      CASE(two, maximum(x[0], x[1]) + 2 * minimum(x[0], x[1])),
      CASE(two, where((x[0] > x[1]) | !(x[0] <= 0.5), x[0], -x[1])),
      CASE(one, pow(x[0], 3) + pow(2, x[0]) + 1 / (x[0] + 2)),
      CASE(one, clamp(x[0], -0.5, 0.25)),
      CASE(one, abs(x[0]) + sign(x[0])),
      CASE(one, x[0] * (floor(3 * x[0]) + ceil(3 * x[0]) + round(3 * x[0]))),
      CASE(one, x[0] * ((x[0] * 100).to(DType::i8) % 7 + 1)),
      CASE(one, x[0].to(DType::f64) * x[0]),
      CASE(one, sqrt(x[0] + 2) + rsqrt(x[0] + 2)),
      CASE(one, exp(x[0]) + expm1(-x[0])),
      CASE(one, log(x[0] + 2) + log1p(x[0] / 2)),
      CASE(one, sin(x[0]) + cos(3 * x[0])),
      CASE(one, tanh(3 * x[0])),
      CASE(one, erf(3 * x[0])),
      CASE(one, sigmoid(8 * x[0])),
      CASE(one, relu(x[0])),
      CASE(one, relu6(8 * x[0])),
      CASE(one, leaky_relu(x[0], 0.1)),
      CASE(one, elu(x[0], 2)),
      CASE(one, silu(4 * x[0])),
      CASE(one, gelu(4 * x[0])),
      CASE(one, gelu_tanh(4 * x[0])),
      CASE(one, hardsigmoid(4 * x[0])),
      CASE(one, hardswish(4 * x[0])),
      CASE(one, softplus(4 * x[0], 2, 5)),
      CASE(one, mish(4 * x[0])),
      CASE(one, softmax(x[0], -1) + softmax(x[0], 0)),
      CASE(one, log_softmax(x[0], 1)),
      CASE(one, x[0].sum({0, 2}) + x[0].mean()),
      CASE(one, x[0].variance(1, keep_axes)),
      CASE(one, x[0].max(1) + x[0].min({0, 1})),
      CASE(one, gather(x[0], 2, x[0].argmax(2, keep_axes)) * x[0].argmin({1, 2}, keep_axes)),
      CASE(one, x[0].permute({2, 0, 1}).reshape({-1, 3}).flip(0)),
      CASE(one, x[0].slice(2, 1, 4, 2).unsqueeze(0).broadcast_to({2, 2, 3, 2})),
      CASE(one, concat({split(x[0], {1, 3}, 2)[1], x[0]}, -1)),
      CASE(one, stack({x[0], roll(x[0], 1, 1)}, 1)),
      CASE(one, pad(x[0], {1, -1}, {0, 2}, PadMode::constant, 3)),
      CASE(one, pad(x[0], {2}, {3}, PadMode::reflect) + pad(x[0], {4}, {1}, PadMode::replicate) +
                    pad(x[0], {1}, {4}, PadMode::circular)),
      CASE(one, take(x[0], indices(x[0], {2, 2}, {2, -1, 0, 2}), 1)),
      CASE(image, resize(x[0], {7, 3})),
      CASE(image, resize(x[0], {7, 3}, {.mode = Mode::linear})),
      CASE(image, resize(x[0], {6, 8}, {.mode = Mode::cubic, .align_corners = true})),
      CASE(image, pixel_shuffle(x[0], 2)),
      CASE(image, pooled(x[0], MaxPool2dConfig{.kernel_size = 2})),
      CASE(image, pooled(x[0], AvgPool2dConfig{.kernel_size = 3, .strides = 2, .padding = 1})),
      CASE(one, min_pool1d(x[0], {.kernel_size = 3, .strides = 1, .padding = 1})),
      CASE(image, pooled(x[0], AdaptiveMinPool2dConfig{.output_size = {keep_length, 3}})),
      CASE(volume, global_min_pool3d(x[0])),
      CASE(with_number, unpooled<1>(x)),
      CASE(with_number, unpooled<2>(x, {4, 5})),
      CASE(with_number, unpooled<3>(x, {2, 4, 5})),
      CASE(with_samples,
           fractional_max_pool2d(x[0], {.kernel_size = 2, .output_size = {4, 3}}, abs(x[1]))),
      CASE(image, fractional_max_pool3d(x[0], {.kernel_size = 2, .output_ratio = {0.7}})),
      CASE(with_number, gem_pool1d(x[0] + 2, {.output_size = 2}, x[1] - 3)),
      CASE(with_number, gem_pool2d(x[0], {}, x[1] + 3)),
      CASE(with_number,
           gem_pool3d(x[0], {.eps = 0.25, .output_size = {keep_length, 3, 2}}, x[1] + 3)),
      CASE(batches, matmul(x[0], x[1])),
      CASE(last_axis, matmul(x[0], x[1]) * matmul(x[1], x[2])),
      CASE(dense, linear(x[0], x[1], x[2])),
      CASE(dense, embedding(indices(x[1], {3}, {4, 0, 4}), x[1])),
      CASE(attention, scaled_dot_product_attention(x[0], x[1], x[2], {.mask = x[3]})),
      CASE(attention,
           scaled_dot_product_attention(x[0], x[1], x[2], {.mask = x[3] > 0.4, .is_causal = true})),
      CASE(last_axis, layer_norm(x[0], {4}, x[1], x[2])),
      CASE(last_axis, rms_norm(x[0], {4}, x[1], 1e-3)),
      CASE(channels, group_norm(x[0], 2, x[1], x[2])),
      CASE(channels, batch_norm(x[0], x[1], x[2] + 2, x[1], x[2], 1e-3)),
      CASE(channels, normalize(x[0], {0, 2}, x[1].unsqueeze(1), x[2].unsqueeze(1), 1e-3).y),
      CASE(channels, prelu(x[0], x[1])),
      CASE(line, conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 2, .dilation = 2, .groups = 2})),
      CASE(line, conv_transpose1d(x[0], x[1], x[2],
                                  {.stride = 3, .padding = 1, .output_padding = 2, .groups = 2})),
      CASE(plane, conv2d(x[0], x[1], x[2], {.padding = Padding::same()})),
      CASE(plane, conv2d(x[0], x[1], x[2], {.padding = 1, .padding_mode = PadMode::reflect})),
      CASE(plane, conv_transpose2d(x[0], x[1], x[2], {.stride = 2})),
      CASE(volume, conv3d(x[0], x[1], x[2], {.stride = 2, .padding = 1})),
      CASE(volume, conv_transpose3d(x[0], x[1], x[2], {.padding = 1})),
  };
  return all;
}

}  // namespace tarn::conformance
