#include <algorithm>
#include <limits>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/pool.hpp"
#include "tarn/arrange.hpp"

namespace tarn {
namespace {

/// A stand-in with symmetric padding, whose larger input or output holds the original's.
struct Symmetric {
  Pool op;
  /// Where the original input and output start in the stand-in's.
  std::array<int64_t, 3> x_start{};
  std::array<int64_t, 3> y_start{};
};

/// Padding becomes data, and the pooling has none.
Symmetric pre_padded(const Pool& original) {
  Symmetric result{original};
  auto extent = result.op.x.shape.end() - original.pooling.rank;
  for (int i = 3 - original.pooling.rank; i < 3; ++i) {
    Axis& axis = result.op.pooling.axes[i];
    result.x_start[i] = axis.before;
    *extent++ = axis.input += axis.before + axis.after;
    axis.before = axis.after = 0;
  }
  return result;
}

/// Both sides get the padding before, plus enough whole strides to cover the padding after.
/// The extra windows are cropped.
Symmetric widened(const Pool& original) {
  Symmetric result{original};
  for (int i = 0; i < 3; ++i) {
    Axis& axis = result.op.pooling.axes[i];
    if (axis.before == axis.after) continue;
    result.y_start[i] =
        std::max<int64_t>(0, ceil_div(axis.after + axis.overhang() - axis.before, axis.stride));
    axis.after = axis.before += result.y_start[i] * axis.stride;
    axis = Axis::sliding(axis);
  }
  return result;
}

/// Pre-padding is wrong where padding must be told from data: in a count, or in a winner.
Symmetric symmetric(const Pool& op, bool for_backward) {
  const Pooling& pooling = op.pooling;
  const bool counts_data = pooling.kind == PoolKind::average && !pooling.count_include_pad;
  const bool finds_winners =
      pooling.kind == PoolKind::max && (for_backward || op.winners != Winners::none);
  return counts_data || finds_winners ? widened(op) : pre_padded(op);
}

/// The part of `whole` that starts at `start` and has the shape `part`.
Tensor window_of(Tensor whole, const std::array<int64_t, 3>& start, const Shape& part) {
  for (int i = 1; i <= std::min(3, part.rank()); ++i) {
    whole = whole.slice(-i, start[3 - i], start[3 - i] + part[part.rank() - i]);
  }
  return whole;
}

/// `part` within a larger tensor of `filler`.
Tensor surrounded(const Tensor& part, const Shape& whole, const std::array<int64_t, 3>& start,
                  double filler) {
  Shape before;
  Shape after;
  for (int i = std::min(3, whole.rank()); i > 0; --i) {
    before.push_back(start[3 - i]);
    after.push_back(whole.end()[-i] - part.shape().end()[-i] - start[3 - i]);
  }
  return pad(part, before, after, PadMode::constant, filler);
}

bool is_symmetric(const Pool& op) {
  return std::ranges::all_of(op.pooling.axes,
                             [](const Axis& axis) { return axis.before == axis.after; });
}

}  // namespace

TensorFunction with_symmetric_padding(const Pool& op) {
  if (is_symmetric(op)) return nullptr;
  return [op](const Tensors& inputs) {
    const Symmetric stand_in = symmetric(op, false);
    const double filler =
        op.pooling.kind == PoolKind::max ? -std::numeric_limits<double>::infinity() : 0;
    Tensors outputs =
        run_pool(stand_in.op, surrounded(inputs[0], stand_in.op.x.shape, stand_in.x_start, filler));
    for (Tensor& output : std::span(outputs).first(has_indices(op) ? 2 : 1))
      output = window_of(output, stand_in.y_start, op.y().shape);
    return outputs;
  };
}

TensorFunction with_symmetric_padding(const PoolBackward& op) {
  if (is_symmetric(op.forward)) return nullptr;
  return [op](Tensors inputs) {
    const Symmetric stand_in = symmetric(op.forward, true);
    const auto like_x = [&](const Tensor& part) {
      return surrounded(part, stand_in.op.x.shape, stand_in.x_start, 0);
    };
    const auto like_y = [&](const Tensor& part, double filler) {
      return surrounded(part, stand_in.op.y().shape, stand_in.y_start, filler);
    };
    inputs[0] = like_y(inputs[0], 0);
    if (has_indices(op.forward)) inputs[1] = like_y(inputs[1], -1);
    if (op.forward.pooling.kind == PoolKind::lp) inputs[1] = like_x(inputs[1]);
    if (op.factor != 0) inputs.back() = like_x(inputs.back());
    const Tensor dx = apply(PoolBackward{stand_in.op, op.factor}, inputs, {stand_in.op.x})[0];
    return Tensors{window_of(dx, stand_in.x_start, op.forward.x.shape)};
  };
}

}  // namespace tarn
