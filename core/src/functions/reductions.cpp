#include <fmt/format.h>

#include <algorithm>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/fused.hpp"
#include "tarn/math.hpp"

namespace tarn {
namespace {

/// The axes of one reduction. A composite gets them as settings.
struct Reduction {
  Reduction(Shape input, const Axes& axes) : shape(std::move(input)) {
    if (shape.rank() > 64) throw InvalidArgument("a reduction takes at most 64 axes");
    for (int axis = 0; !axes.list && axis < shape.rank(); ++axis) mask |= std::uint64_t{1} << axis;
    for (const int axis : axes.list.value_or(std::vector<int>())) {
      const std::uint64_t bit = std::uint64_t{1} << shape.resolve_axis(axis);
      if ((mask & bit) != 0) throw InvalidArgument(fmt::format("axis {} is named twice", axis));
      mask |= bit;
    }
  }

  static Reduction from(const Tensors& inputs, const Settings& settings, int skipped) {
    return {inputs[0].shape(), std::vector<int>(settings.begin() + skipped, settings.end())};
  }

  bool has(int axis) const { return (mask >> axis & 1) != 0; }
  int64_t count() const { return reduced_shape(shape, ~mask).elements(); }

  /// With the axes kept.
  Tensor of(Opcode code, const Tensor& x) const {
    if (code != Opcode::sum && count() == 0)
      throw InvalidArgument(fmt::format("an empty axis of {} has no winner", to_string(shape)));
    const std::uint64_t reduced = mask & long_axes(shape);
    if (reduced == 0) return x;
    const DType dtype = x.dtype();
    const Fused op{shape,     reduced,
                   {{dtype}}, {{dtype}},
                   {},        {{Opcode::load, dtype}, {code, dtype}, {Opcode::store, dtype, {1}}}};
    return apply(op, {x}, {{reduced_shape(shape, mask), dtype, x.memory_format()}})[0];
  }

  Tensor mean(const Tensor& x) const { return of(Opcode::sum, x) / static_cast<double>(count()); }

  Tensor through(Body body, const Tensor& x, Settings settings) const {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (has(axis)) settings.push_back(axis);
    }
    return composite(body, {x}, settings)[0];
  }

  Tensor finished(const Tensor& result, ReducedAxes kept) const {
    Shape rest;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!has(axis)) rest.push_back(shape[axis]);
    }
    return kept == keep_axes ? result : reshaped(result, rest);
  }

  Shape shape;
  std::uint64_t mask = 0;
};

/// Statistics are worked out in f32 or better, and those of integers stay so.
Tensor widened(const Tensor& x) {
  return x.to(is_floating(x.dtype()) ? at_least_f32(x.dtype()) : DType::f32);
}
Tensors narrowed(const Tensor& result, const Tensor& x) {
  return {is_floating(x.dtype()) ? result.to(x.dtype()) : result};
}

Tensors mean_of(const Tensors& inputs, const Settings& settings) {
  return narrowed(Reduction::from(inputs, settings, 0).mean(widened(inputs[0])), inputs[0]);
}

/// In two passes, because the mean of the squares less the square of the mean cancels.
Tensors variance_of(const Tensors& inputs, const Settings& settings) {
  const Reduction over = Reduction::from(inputs, settings, 1);
  const Tensor x = widened(inputs[0]);
  const Tensor centred = x - stop_gradient(over.mean(x));
  return narrowed(over.of(Opcode::sum, centred * centred) /
                      std::max(static_cast<double>(over.count()) - settings[0], 0.0),
                  inputs[0]);
}

Tensors winner_of(const Tensors& inputs, const Settings& settings) {
  const Reduction over = Reduction::from(inputs, settings, 1);
  const Tensor& x = inputs[0];
  const Tensor wins = (x == over.of(static_cast<Opcode>(settings[0]), x)) | isnan(x);
  Shape strides = TensorType{reduced_shape(over.shape, ~over.mask)}.strides();
  for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] *= over.has(axis) ? 1 : 0;
  return {over.of(Opcode::min, where(wins, positions_in(x, strides), over.count()))};
}

Tensor reduced(Opcode code, const Tensor& x, const Axes& axes, ReducedAxes kept) {
  const Reduction over(x.shape(), axes);
  return over.finished(over.of(code, x), kept);
}

Tensor reduced(Body body, const Settings& settings, const Tensor& x, const Axes& axes,
               ReducedAxes kept) {
  const Reduction over(x.shape(), axes);
  return over.finished(over.through(body, x, settings), kept);
}

}  // namespace

Tensor Tensor::sum(const Axes& axes, ReducedAxes kept) const {
  return reduced(Opcode::sum, is_floating(dtype()) ? *this : to(DType::i64), axes, kept);
}
Tensor Tensor::max(const Axes& axes, ReducedAxes kept) const {
  return reduced(Opcode::max, *this, axes, kept);
}
Tensor Tensor::min(const Axes& axes, ReducedAxes kept) const {
  return reduced(Opcode::min, *this, axes, kept);
}
Tensor Tensor::mean(const Axes& axes, ReducedAxes kept) const {
  return reduced(mean_of, {}, *this, axes, kept);
}
Tensor Tensor::variance(const Axes& axes, ReducedAxes kept, double correction) const {
  return reduced(variance_of, {correction}, *this, axes, kept);
}
Tensor Tensor::argmax(const Axes& axes, ReducedAxes kept) const {
  return reduced(winner_of, {static_cast<double>(Opcode::max)}, *this, axes, kept);
}
Tensor Tensor::argmin(const Axes& axes, ReducedAxes kept) const {
  return reduced(winner_of, {static_cast<double>(Opcode::min)}, *this, axes, kept);
}

}  // namespace tarn
