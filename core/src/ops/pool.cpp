#include "core/src/ops/pool.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/rules.hpp"
#include "tarn/plan.hpp"

namespace tarn {
namespace {

void check_dtype(const Pool& op) {
  if (op.pooling.kind == PoolKind::lp) return require_floating(op.x);
  if (is_floating(op.x.dtype) || op.x.dtype == DType::u8 || op.x.dtype == DType::i8) return;
  throw InvalidArgument(fmt::format("the input is {}, but must be f32, f64, f16, bf16, u8 or i8",
                                    to_string(op.x.dtype)));
}

void check(const Pool& op) {
  const Pooling& pooling = op.pooling;
  const int leading = op.x.shape.rank() - pooling.rank;
  require(pooling.rank >= 1 && pooling.rank <= 3 && leading >= 0,
          "pooling acts on 1, 2 or 3 axes, which the input must have");
  require(op.x.format == MemoryFormat::channels_first || leading >= 2,
          "channels-last pooling needs a batch axis and a channel axis");
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = pooling.axes[i];
    const int pooled = i - (3 - pooling.rank);
    check_axis(axis);
    require(pooled < 0 ? axis == Axis{} : axis.input == op.x.shape[leading + pooled],
            "the pooling was resolved for an input of another size");
  }
  check_dtype(op);
  op.x.bytes();
  require(pooling.p >= 1 && std::isfinite(pooling.p), "p must be finite and at least 1");
  require(pooling.divisor_override >= 0, "the divisor must be positive");
  require(op.winners == Winners::none || pooling.has_winners(),
          "only max and min pooling have indices");
  require(op.winners != Winners::indices_i32 ||
              pooling.input_cells() - 1 <= std::numeric_limits<std::int32_t>::max(),
          "this plane is too large for i32 indices; ask for i64");
  // The widest record of a winner must have a size too.
  checked_mul(op.y().shape.elements(), size_of(DType::i64));
}

std::string words(const Pool& op) {
  constexpr std::array kinds{"average", "max", "Lp", "min"};
  constexpr std::array winners{"", " with saved winners", " with i32 indices", " with i64 indices"};
  return fmt::format("{} pooling ({}) of {}{}", kinds.at(static_cast<int>(op.pooling.kind)),
                     describe(op.pooling.pooled_axes()), to_string(op.x),
                     winners.at(static_cast<int>(op.winners)));
}

TensorType winners_type(const Pool& op, int64_t saved_bytes) {
  if (op.winners == Winners::saved) return opaque(saved_bytes);
  TensorType type = op.y();
  type.dtype = op.winners == Winners::indices_i32 ? DType::i32 : DType::i64;
  return type;
}

std::vector<TensorType> results_of(const Pool& op, int64_t saved_bytes) {
  std::vector<TensorType> types{op.y()};
  if (op.winners != Winners::none) types.push_back(winners_type(op, saved_bytes));
  return types;
}

Signature backward_signature(const PoolBackward& op, const Kernel& kernel) {
  const Pool& pool = op.forward;
  Signature types{{pool.y()}, {pool.x}};
  if (pool.pooling.kind != PoolKind::average)
    types.inputs.push_back(pool.winners == Winners::none ? pool.x
                                                         : winners_type(pool, kernel.saved_bytes));
  return types;
}

Cost cost(const Pool& op) {
  int64_t cells = 1;
  for (const Axis& axis : op.pooling.axes) cells *= std::min(axis.kernel, axis.input);
  return {.pooling_work = checked_mul(op.y().shape.elements(), cells)};
}

void set_format(Pool& op, MemoryFormat format) {
  op.x.format = op.x.shape.rank() < op.pooling.rank + 2 ? MemoryFormat::channels_first : format;
}

void place_backward(PoolBackward& op, const Surroundings& around) {
  // One cell an image lies alike in both formats, so it says nothing of the layers round it.
  const bool is_global = op.forward.y().shape.elements() == op.forward.outer() * op.forward.inner();
  set_format(op.forward, op.forward.winners == Winners::saved
                             ? around.winners_format.value_or(op.forward.x.format)
                         : is_global ? around.usual_format.value_or(around.format)
                                     : around.format);
}

Pullback gradient(const Pool& op, const Tensors& inputs, const Tensors& outputs) {
  const Tensor source = op.winners != Winners::none            ? outputs[1]
                        : op.pooling.kind == PoolKind::average ? Tensor()
                                                               : inputs[0];
  return {{source},
          [op](const Backward& call) {
            return Tensors{run_pool_backward(op, call.dy[0], call.kept[0], call.into)};
          },
          true};
}

template <class Operator>
TensorFunction in_parts(const Operator& op, const Pool& forward, bool declined) {
  if (!declined) return nullptr;
  return is_variant(forward) ? as_plain_pooling(op) : with_symmetric_padding(op);
}

/// Empty if a tensor has no values, or if the device needs the operator in parts.
std::optional<Plan> direct_plan(const Op& op, const Tensor& first, const Tensor& second = {}) {
  if (first.is_placeholder() || (second.defined() && second.is_placeholder())) {
    validate(op);
    return std::nullopt;
  }
  auto answer = first.device().try_plan(op);
  auto* plan = std::get_if<Plan>(&answer);
  return plan != nullptr ? std::optional(std::move(*plan)) : std::nullopt;
}

Tensors forward_with(const Plan& plan, const Tensor& x) {
  const Tensor dense = x.to(plan.inputs()[0].format);
  Buffers buffers{.in = {dense.raw_data()}};
  Tensors outputs;
  for (std::size_t i = 0; const TensorType& type : plan.outputs())
    buffers.out[i++] = outputs.emplace_back(type, x.device()).raw_data();
  // These tensors were made to fit, so a call need not pay for the checks of `run`.
  plan.launch(buffers);
  return outputs;
}

Tensor backward_with(const Plan& plan, Tensors inputs, const Tensor& dx, double factor) {
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = inputs[i].to(plan.inputs()[i].format);
  const TensorType& type = plan.outputs()[0];
  Tensor dense = dx.defined() && (factor != 0 || dx.is_dense(type.format))
                     ? dx.to(type.format)
                     : Tensor(type, inputs[0].device());
  plan.run(inputs, {&dense, 1});
  return dense;
}

void require_like(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype) {
  if (tensor.shape() != shape || tensor.dtype() != dtype) {
    throw InvalidArgument(fmt::format("{} is {}, but must be {}", name,
                                      to_string(TensorType{tensor.shape(), tensor.dtype()}),
                                      to_string(TensorType{shape, dtype})));
  }
}

}  // namespace

const Rules<Pool> Pool::rules{
    .check = check,
    .signature =
        [](const Pool& op, const Kernel& kernel) {
          return Signature{{op.x}, results_of(op, kernel.saved_bytes)};
        },
    .words = words,
    .cost = cost,
    .place = [](Pool& op, const Surroundings& around) { set_format(op, around.format); },
    .gradient = gradient,
    .decomposition = [](const Pool& op, bool declined) { return in_parts(op, op, declined); }};

const Rules<PoolVariant> PoolVariant::rules{
    .check =
        [](const PoolVariant& op) {
          check(op.pool);
          require(!op.last_nan_wins || op.pool.winners != Winners::none,
                  "only winners tell one NaN from another");
        },
    .signature = [](const PoolVariant& op,
                    const Kernel& kernel) { return signature(op.pool, kernel); },
    .words =
        [](const PoolVariant& op) {
          return words(op.pool) + (op.last_nan_wins ? ", won by the last NaN" : "");
        },
    .cost = [](const PoolVariant& op) { return cost(op.pool); },
    .place = [](PoolVariant& op,
                const Surroundings& around) { set_format(op.pool, around.format); },
    .gradient = [](const PoolVariant& op, const Tensors& inputs,
                   const Tensors& outputs) { return gradient(op.pool, inputs, outputs); }};

const Rules<PoolBackward> PoolBackward::rules{
    .check =
        [](const PoolBackward& op) {
          require_floating(op.forward.x);
          check(op.forward);
        },
    .signature = backward_signature,
    .words = [](const PoolBackward& op) { return "backward " + words(op.forward); },
    .place = place_backward,
    .decomposition = [](const PoolBackward& op,
                        bool declined) { return in_parts(op, op.forward, declined); }};

TensorType Pool::y() const {
  TensorType type = x;
  auto extent = type.shape.end() - pooling.rank;
  for (const Axis& axis : pooling.pooled_axes()) *extent++ = axis.output;
  return type;
}

Pool pool_op(const Pooling& pooling, TensorType x, Winners winners) {
  Pool op{pooling, std::move(x), winners};
  set_format(op, op.x.format);
  return op;
}

Tensors run_pool(Pool op, const Tensor& x) {
  if (op.pooling.has_winners() && op.winners == Winners::none && Tape::follows(x))
    op.winners = Winners::saved;
  const auto compute = [&] {
    const std::optional<Plan> plan = direct_plan(op, x);
    // The size of saved winners is known only once a backend has been chosen.
    return plan ? forward_with(*plan, x) : perform(op, {x}, results_of(op, 1));
  };
  if (!Tape::follows(x)) return compute();
  return recorded({x}, compute, [&](const Tensors& outputs) { return gradient(op, {x}, outputs); });
}

Tensors run_last_nan_pool(Pool op, const Tensor& x) {
  if (op.winners == Winners::none && !Tape::follows(x)) return run_pool(op, x);
  if (op.winners == Winners::none) op.winners = Winners::saved;
  return apply(PoolVariant{op, true}, {x}, results_of(op, 1));
}

Tensor run_pool_backward(const Pool& op, const Tensor& dy, const Tensor& source,
                         const Destination& into) {
  const PoolBackward backward{op, into.factor};
  const std::optional<Plan> plan = direct_plan(backward, dy, source);
  const Stream stream = dy.device().stream();
  const Tensor dx = into.dx.defined() ? into.dx.on_stream(stream) : into.dx;
  require_like("dy", dy, op.y().shape, op.x.dtype);
  if (dx.defined()) require_like("dx", dx, op.x.shape, op.x.dtype);
  if (has_indices(op)) require_like("the index tensor", source, dy.shape(), source.dtype());

  Tensors inputs{dy};
  if (op.pooling.kind != PoolKind::average) inputs.push_back(source.on_stream(stream));
  if (!plan && into.factor != 0) inputs.push_back(dx);
  Tensor result = plan ? backward_with(*plan, std::move(inputs), dx, into.factor)
                       : apply(backward, inputs, {op.x})[0];
  if (!dx.defined()) return result;
  if (result.raw_data() != dx.raw_data()) dx.copy_from(result);
  return into.dx;
}

}  // namespace tarn
