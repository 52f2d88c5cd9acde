#include <fmt/format.h>

#include <numeric>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/convolution.hpp"
#include "nn/src/functions/channel_norm.hpp"
#include "nn/src/modules/bindings.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

std::vector<int> axes_from(int first, const Shape& shape) {
  std::vector<int> axes(part_of(shape, first, shape.rank()).size());
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Results batch_normalization(const Call& call) {
  enum Input : std::uint8_t { weight = 1, bias, mean, variance };
  const Shape& shape = call.shape(0);
  // In opset 7, each cell of a sample could have statistics of its own.
  const int64_t channels = call.shape(weight).elements();
  const bool is_flat = shape.rank() == 1 || !call.flag("spatial");
  const Tensor x = is_flat ? call[0].reshape({-1, channels}) : call[0];
  const auto vector = [&](Input input) { return call[input].reshape({channels}); };
  const double eps = call.real("epsilon");
  const bool is_tuned = is_training() && !call.is_known && call.value(mean).parameter != nullptr &&
                        call.value(variance).parameter != nullptr;
  const bool asks_for_training = call.flag("training_mode") || call.wants(1) || call.wants(2);
  if (!is_tuned && !asks_for_training)
    return reshaped(
        batch_norm(x, vector(mean), vector(variance), vector(weight), vector(bias), eps), shape);

  const int rank = x.shape().rank();
  std::vector<int> axes = axes_from(1, x.shape());
  if (axes.empty() || x.shape()[1] != channels)
    throw InvalidArgument(fmt::format("{} does not have {} channels", to_string(shape), channels));
  axes[0] = 0;
  const double count = static_cast<double>(shape.elements()) / static_cast<double>(channels);
  if (is_tuned && lacks_variance(x, count))
    throw InvalidArgument(to_string(shape) +
                          " has one value for each channel, which has no variance");
  const BatchNormalized result = normalize_batch(x, axes, per_channel(vector(weight), rank),
                                                 per_channel(vector(bias), rank), eps);
  const auto moved = [&](Input input, const Tensor& fresh) {
    const double kept = call.real("momentum");
    const Tensor value = call[input] * kept + reshaped(fresh, call.shape(input)) * (1 - kept);
    if (is_tuned) Bindings::update(*call.value(input).parameter, value);
    return value.to(call.dtype(input));
  };
  // Tarn's training keeps the unbiased variance, as PyTorch's does, and ONNX's the biased one.
  return Tensors{reshaped(result.y, shape), moved(mean, result.mean),
                 moved(variance, result.variance * (is_tuned ? result.correction : 1)),
                 reshaped(result.mean, call.shape(mean)),
                 reshaped(result.variance, call.shape(mean))};
}

Results group_normalization(const Call& call) {
  const int64_t channels = part_of(call.shape(0), 1, 2)[0];
  const int64_t groups =
      call.node.op->name == "GroupNormalization" ? call.integer("num_groups") : channels;
  // Opset 18 had a value for each group.
  const auto vector = [&](std::size_t input) {
    if (groups < 1 || groups == channels || call.shape(input) != Shape{groups}) return call[input];
    return call[input].unsqueeze(1).broadcast_to({groups, channels / groups}).reshape({-1});
  };
  return group_norm(call[0], groups, vector(1), vector(2), call.real("epsilon"));
}

/// Throws unless the input, if there is one, broadcasts to x.
Tensor factor(const Call& call, std::size_t input) {
  if (call.has(input)) Tensor::placeholder({call.shape(input)}).broadcast_to(call.shape(0));
  return call.optional(input);
}

Results layer_normalization(const Call& call) {
  const std::vector<int> axes = axes_from(call.axis(), call.shape(0));
  const double eps = call.real("epsilon");
  Tensors results{normalize(call[0], axes, factor(call, 1), factor(call, 2), eps).y};
  if (!call.wants(1) && !call.wants(2)) return results;
  const Tensor x = call[0].to(DType::f32);
  return Tensors{results[0], x.mean(axes, keep_axes), rsqrt(x.variance(axes, keep_axes, 0) + eps)};
}

Results rms_normalization(const Call& call) {
  const Shape row = part_of(call.shape(0), call.axis(), call.shape(0).rank());
  const Tensor weight = factor(call, 1);
  const double eps = call.real("epsilon");
  if (weight.shape() == row) return rms_norm(call[0], row, weight, eps);
  return (rms_norm(call[0], row, {}, eps) * weight).to(call.dtype(0));
}

/// The mean of the squares across channels is a pooling.
Results local_response(const Call& call) {
  const Shape& shape = call.shape(0);
  const Tensor x = call[0].to(at_least_f32(call.dtype(0)));
  const Shape planes{part_of(shape, 0, 2)[0], 1, shape[1],
                     part_of(shape, 2, shape.rank()).elements()};
  const int64_t size = std::max<int64_t>(call.integer("size"), 0);
  const Pooling across{
      .axes = {
          Axis{},
          Axis::sliding(
              {.input = shape[1], .kernel = size, .before = (size - 1) / 2, .after = size / 2}),
          Axis::sliding({.input = planes[3]})}};
  const Tensor energy = reshaped(pool(reshaped(x * x, planes), across), shape);
  return (x * pow(energy * call.real("alpha") + call.real("bias"), -call.real("beta")))
      .to(call.dtype(0));
}

}  // namespace

Operators norm_operators() {
  const Operator::Default epsilon{"epsilon", 1e-5F};
  // Statistics are always in at least f32.
  const Operator::Default stash{"stash_type", 1};
  return {
      {"BatchNormalization",
       "xnnss",
       batch_normalization,
       {epsilon, {"momentum", 0.9F}, {"spatial", 1}, {"training_mode", 0}},
       7},
      {"InstanceNormalization", "xnn", group_normalization, {epsilon}},
      {"GroupNormalization", "xnn", group_normalization, {epsilon, stash, {"num_groups"}}},
      {"LayerNormalization", "xnn", layer_normalization, {epsilon, stash, {"axis", -1}}},
      {"RMSNormalization", "xn", rms_normalization, {epsilon, stash, {"axis", -1}}},
      {"LRN", "x", local_response, {{"alpha", 1e-4F}, {"beta", 0.75}, {"bias", 1.0}, {"size"}}}};
}

}  // namespace tarn::nn::onnx
