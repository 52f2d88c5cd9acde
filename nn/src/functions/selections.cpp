// Functions that pick, drop or shuffle values.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/fused.hpp"
#include "core/src/ops/gather.hpp"
#include "nn/src/modules/bindings.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

Shape shape_of_choices(Shape shape, const Settings& settings) {
  for (const double axis : std::span(settings).subspan(1))
    shape[shape.resolve_axis(static_cast<int>(axis))] = 1;
  return shape;
}

/// From x and a key. The settings are p, and then the shared axes. The gradient draws the same
/// numbers again, so no mask is kept.
Tensors dropped(const Tensors& inputs, const Settings& settings) {
  const double p = settings[0];
  const Shape shape = shape_of_choices(inputs[0].shape(), settings);
  // A view of x would keep this apart from the kernel that makes x.
  const Tensor choices = settings.size() == 1 ? inputs[0] : inputs[1].broadcast_to(shape);
  return {where(random_like(choices, inputs[1]) < p, 0, inputs[0] * (p < 1 ? 1 / (1 - p) : 0))};
}

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  if (weight.shape().rank() != 2)
    throw InvalidArgument(fmt::format("the weight {} must have 2 axes", to_string(weight.shape())));
  return take_from_start(weight, indices, 0);
}

Tensor dropout(const Tensor& x, double p, const std::vector<int>& shared) {
  if (std::isnan(p) || p < 0 || p > 1)
    throw InvalidArgument(fmt::format("the probability {} is not from 0 to 1", p));
  if (p == 0 || !is_training() || x.shape().elements() == 0) return x;
  Settings settings{p};
  settings.insert(settings.end(), shared.begin(), shared.end());
  // A choice that the samples share is the same on all ranks.
  const bool is_per_sample =
      std::ranges::none_of(shared, [&](int axis) { return x.shape().resolve_axis(axis) == 0; });
  const int64_t draws = is_per_sample ? shape_of_choices(x.shape(), settings).elements() : 0;
  return composite(dropped, {x, Bindings::next_key(draws)}, settings)[0];
}

Tensor pixel_shuffle(const Tensor& x, int64_t factor) {
  const Shape& shape = x.shape();
  if (factor < 1 || shape.rank() < 3 || shape.end()[-3] % checked_mul(factor, factor) != 0)
    throw InvalidArgument(
        fmt::format("the input is {}, but must be [..., C, H, W] with C a multiple of {} squared",
                    to_string(shape), factor));
  Shape result(shape.begin(), shape.end() - 3);
  const Shape parts{
      result.elements(), shape.end()[-3] / factor / factor, factor, factor, shape.end()[-2],
      shape.back()};
  result.insert(result.end(), {parts[1], parts[4] * factor, parts[5] * factor});
  return reshaped(reshaped(x, parts).permute({0, 1, 4, 2, 5, 3}), result).to(x.memory_format());
}

}  // namespace tarn::nn
