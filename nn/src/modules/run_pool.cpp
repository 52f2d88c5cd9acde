#include "nn/src/modules/run_pool.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace tarn::nn {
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
Tensor surrounded(const Tensor& part, TensorType whole, const std::array<int64_t, 3>& start,
                  double filler) {
  if (part.shape() == whole.shape) return part;
  whole.dtype = part.dtype();
  Tensor result = Tensor::full(whole, filler, part.device());
  window_of(result, start, part.shape()).copy_from(part);
  return result;
}

std::vector<Tensor> forward_with(const Plan& plan, const Tensor& x) {
  const Tensor dense = x.to(plan.inputs()[0].format);
  Buffers buffers{.in = {dense.raw_data()}};
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; const TensorType& type : plan.outputs())
    buffers.out[i++] = outputs.emplace_back(type, x.device()).raw_data();
  // These tensors were made to fit, so a call need not pay for the checks of `run`.
  plan.launch(buffers);
  return outputs;
}

void backward_with(const Plan& plan, const Tensor& dy, const Tensor& source, const Tensor& dx,
                   bool reads_dx) {
  const MemoryFormat format = plan.outputs()[0].format;
  std::vector<Tensor> inputs{dy.to(format)};
  if (plan.inputs().size() > 1) inputs.push_back(source.to(plan.inputs()[1].format));
  if (dx.is_dense(format)) return plan.run(inputs, {&dx, 1});
  const Tensor dense = reads_dx ? dx.to(format) : Tensor(plan.outputs()[0], dx.device());
  plan.run(inputs, {&dense, 1});
  dx.copy_from(dense);
}

void require_like(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype) {
  if (tensor.shape() != shape || tensor.dtype() != dtype) {
    throw InvalidArgument(fmt::format("{} is {}, but must be {}", name,
                                      to_string(TensorType{tensor.shape(), tensor.dtype()}),
                                      to_string(TensorType{shape, dtype})));
  }
}

}  // namespace

bool is_asymmetric(const Pool& op) {
  return std::ranges::any_of(op.pooling.axes,
                             [](const Axis& axis) { return axis.before != axis.after; });
}

Pool pool_op(const Pooling& pooling, TensorType x, Winners winners) {
  if (x.shape.rank() < pooling.rank + 2) x.format = MemoryFormat::channels_first;
  return {pooling, std::move(x), winners};
}

std::vector<Tensor> run_pool(const Pool& op, const Tensor& x) {
  const Device& device = x.device();
  const auto direct = device.try_plan(op);
  if (const auto* plan = std::get_if<Plan>(&direct)) return forward_with(*plan, x);

  const Symmetric stand_in = symmetric(op, false);
  const bool helps =
      is_asymmetric(op) && std::holds_alternative<Plan>(device.try_plan(stand_in.op));
  const Plan plan = device.plan(helps ? stand_in.op : op);
  const double filler =
      op.pooling.kind == PoolKind::max ? -std::numeric_limits<double>::infinity() : 0;
  std::vector<Tensor> outputs =
      forward_with(plan, surrounded(x, stand_in.op.x, stand_in.x_start, filler));
  for (Tensor& output : outputs) {
    if (output.dtype() != DType::u8)
      output = window_of(output, stand_in.y_start, op.y().shape).to(op.x.format);
  }
  return outputs;
}

void run_pool_backward(const PoolBackward& op, const Tensor& dy, Tensor source, Tensor dx) {
  const Device& device = dy.device();
  dx = dx.on_stream(device.stream());
  if (source.defined()) source = source.on_stream(device.stream());
  const Pool& pool = op.forward;
  const auto direct = device.try_plan(op);
  const bool has_indices =
      pool.winners == Winners::indices_i32 || pool.winners == Winners::indices_i64;
  require_like("dy", dy, pool.y().shape, pool.x.dtype);
  require_like("dx", dx, pool.x.shape, pool.x.dtype);
  if (has_indices) require_like("the index tensor", source, dy.shape(), source.dtype());
  if (const auto* plan = std::get_if<Plan>(&direct))
    return backward_with(*plan, dy, source, dx, op.factor != 0);

  const Symmetric stand_in = symmetric(pool, true);
  const PoolBackward backward{stand_in.op, op.factor};
  const bool helps = is_asymmetric(pool) && std::holds_alternative<Plan>(device.try_plan(backward));
  const Plan plan = device.plan(helps ? backward : op);
  const auto like_x = [&](const Tensor& part) {
    return surrounded(part, stand_in.op.x, stand_in.x_start, 0);
  };
  const auto like_y = [&](const Tensor& part, double filler) {
    return surrounded(part, stand_in.op.y(), stand_in.y_start, filler);
  };
  const Tensor wide_source = has_indices                         ? like_y(source, -1)
                             : pool.pooling.kind == PoolKind::lp ? like_x(source)
                                                                 : source;
  const Tensor wide_dx = like_x(dx);
  backward_with(plan, like_y(dy, 0), wide_source, wide_dx, op.factor != 0);
  if (wide_dx.identity() != dx.identity())
    dx.copy_from(window_of(wide_dx, stand_in.x_start, dx.shape()));
}

}  // namespace tarn::nn
