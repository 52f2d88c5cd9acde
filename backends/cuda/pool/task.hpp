#pragma once

#include <array>
#include <functional>

#include "backends/cuda/pool/kernels/geometry.cuh"
#include "backends/cuda/pool/kernels/settings.cuh"
#include "core/src/ops/axes.hpp"
#include "tarn/ops.hpp"

namespace tarn::cuda::pool {

/// A number for each of the five axes.
using Extents = std::array<int64_t, axis_count>;

inline constexpr std::array pooled_axes{depth, height, width};

/// The work of one pooling kernel, in its simplest form.
struct Task {
  explicit Task(const Pool& op, bool is_backward = false);
  explicit Task(const PoolBackward& op);

  /// The forward pass that leaves, in f64, the norms that the gradient of Lp pooling needs.
  static Task norms_of(const Pool& op);

  /// A minimum is the maximum of values that it `negates`.
  PoolKind kind;
  bool negates;
  bool backward;
  DType dtype;
  DType result_dtype;
  /// The type in which an average is divided.
  DType mean_dtype;
  std::array<Axis, axis_count> axes{};
  /// The pooled axes that remain once whole and idle ones are merged away.
  int rank;
  /// Axis 1 of the tensor, in either layout. It tells layers with equal windows apart.
  int64_t channels;

  Label labels = Label::none;
  int64_t winner_bytes = 1;
  bool last_nan_wins = false;

  /// Whether averages have divisors of their own. Otherwise each is its sum times `scale`.
  bool counts_cells = false;
  bool counts_padding;
  double scale = 1;
  /// For an integer result: see `grid_of_means`.
  double grid = 1;
  double lp_exponent;
  double factor = 0;

  int64_t planes() const { return axes[outer].input; }
  int64_t inner() const { return axes[channel].input; }
  int64_t sources(int axis) const { return backward ? axes[axis].output : axes[axis].input; }
  int64_t targets(int axis) const { return backward ? axes[axis].input : axes[axis].output; }
  int64_t outputs() const { return planes() * axes[channel].output * product(&Axis::output); }
  int64_t winners_bytes() const { return outputs() * winner_bytes; }
  int64_t result_bytes() const {
    return planes() * targets(channel) * product(backward ? &Axis::input : &Axis::output) *
           size_of(result_dtype);
  }

  /// Whether its channels are really neighbouring cells of a row, which are merged in the end.
  bool folds_lanes() const { return axes[channel].kernel > 1; }

  /// Whether the axis has one cell at any image size.
  bool is_unit(int axis) const {
    return axis == channel ? inner() == 1 : axis != outer && axis <= width - rank;
  }

  /// The type in which cells are merged.
  DType value_dtype() const;

  /// Whether some position within an image may not fit 32 bits.
  bool needs_64_bits() const;

  /// The product of `measure(axis)` over the pooled axes. It stops growing at 2^62.
  int64_t product(const std::function<int64_t(const Axis&)>& measure) const;
  bool any(const std::function<bool(const Axis&)>& test) const;
};

/// The most windows over an input cell.
inline int64_t overlap(const Axis& axis) {
  if (axis.adaptive) return ceil_div(axis.output, axis.input) + 1;
  return std::min(axis.output, ceil_div(axis.kernel, axis.dilation == 1 ? axis.stride : 1));
}

/// The digits in which the design "scatter" adds gradients. No sum of digits overflows 32 bits.
struct Limbs {
  int count = 0;
  int bits = 0;
};
Limbs limbs_of(const Task& task);

}  // namespace tarn::cuda::pool
