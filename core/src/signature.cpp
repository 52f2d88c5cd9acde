#include "core/src/signature.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "tarn/error.hpp"

namespace tarn {
namespace {

void require(bool holds, std::string_view rule) {
  if (!holds) throw InvalidArgument(std::string(rule));
}

void require_floating(const TensorType& type) {
  if (!is_floating(type.dtype)) {
    throw InvalidArgument(
        fmt::format("the input is {}, but must be f32, f64, f16 or bf16", to_string(type.dtype)));
  }
  type.bytes();
}

void check(const Axis& axis) {
  const bool normalised = axis.adaptive
                              ? axis == Axis::bins(axis.input, axis.output)
                              : axis.output >= 1 && axis.output <= Axis::sliding(axis, true).output;
  require(normalised, "an axis must come from Axis::sliding or Axis::bins");
}

void check(const Fill& op) { op.y.bytes(); }

void check(const Copy& op) {
  require(op.x_strides.size() == op.shape.size() && op.y_strides.size() == op.shape.size(),
          "a copy needs one stride per axis");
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
    check(axis);
    require(pooled < 0 ? axis == Axis{} : axis.input == op.x.shape[leading + pooled],
            "the pooling was resolved for an input of another size");
  }
  require_floating(op.x);
  require_floating(op.y());
  require(pooling.p >= 1 && std::isfinite(pooling.p), "p must be finite and at least 1");
  require(pooling.divisor_override >= 0, "the divisor must be positive");
  require(op.winners == Winners::none || pooling.kind == PoolKind::max,
          "only max pooling has indices");
  require(op.winners != Winners::indices_i32 ||
              pooling.input_cells() - 1 <= std::numeric_limits<std::int32_t>::max(),
          "this plane is too large for i32 indices; ask for i64");
  // The widest record of a winner must have a size too.
  checked_mul(op.y().shape.elements(), size_of(DType::i64));
}

void check(const PoolBackward& op) { check(op.forward); }

void check(const Elementwise& op) { require_floating(op.x); }

void check(const ChannelNorm& op) {
  require_floating(op.x);
  require(op.x.shape.rank() >= 2 && op.eps >= 0, "batch norm needs a channel axis and eps >= 0");
}

void check(const AxisSoftmax& op) {
  require_floating(op.x);
  require(
      op.axis >= 0 && op.axis < op.x.shape.rank() && op.x.format == MemoryFormat::channels_first,
      "softmax needs a channels-first input and one of its axes");
}

void check(const InnerProduct& op) {
  require(op.in_features >= 1 && op.out_features >= 1, "a linear layer needs features");
  require_floating({{op.rows, std::max(op.in_features, op.out_features)}, op.dtype});
}

void check(const Conv& op) {
  const auto divides = [](int64_t part, int64_t whole) {
    return part >= 1 && whole >= 1 && whole % part == 0;
  };
  require(divides(op.groups, op.in_channels) && divides(op.groups, op.out_channels),
          "groups must divide the input and the output channels");
  require(divides(op.x_layout.innermost(op.in_channels), op.in_channels) &&
              divides(op.y_layout.innermost(op.out_channels), op.out_channels),
          "blocks must divide the channels");
  for (const Axis& axis : op.axes) {
    check(axis);
    require(!axis.adaptive && axis.overhang() == 0, "a convolution has whole sliding windows");
  }
  require_floating(op.x());
  require_floating(op.y());
}

TensorType opaque(int64_t bytes) { return {{bytes}, DType::u8}; }

TensorType winners_type(const Pool& op, const Kernel& kernel) {
  if (op.winners == Winners::saved) return opaque(kernel.saved_bytes);
  TensorType type = op.y();
  type.dtype = op.winners == Winners::indices_i32 ? DType::i32 : DType::i64;
  return type;
}

}  // namespace

void validate(const Op& op) {
  std::visit([](const auto& some) { check(some); }, op);
}

bool is_empty(const Op& op) {
  const auto* copy = std::get_if<Copy>(&op);
  return (copy != nullptr ? copy->shape : signature(op, {}).outputs.front().shape).elements() == 0;
}

Signature signature(const Op& op, const Kernel& kernel) {
  const auto packed = [&](const TensorType& weight) {
    return kernel.pack ? opaque(kernel.packed_bytes) : weight;
  };
  return std::visit(
      Overloaded{[](const Fill& fill) { return Signature{{}, {fill.y}}; },
                 [](const Copy&) { return Signature{}; },
                 [&](const Pool& pool) {
                   Signature types{{pool.x}, {pool.y()}};
                   if (pool.winners != Winners::none)
                     types.outputs.push_back(winners_type(pool, kernel));
                   return types;
                 },
                 [&](const PoolBackward& backward) {
                   const Pool& pool = backward.forward;
                   Signature types{{pool.y()}, {pool.x}};
                   if (pool.pooling.kind != PoolKind::average) {
                     types.inputs.push_back(
                         pool.winners == Winners::none ? pool.x : winners_type(pool, kernel));
                   }
                   return types;
                 },
                 [](const Elementwise& each) {
                   return Signature{std::vector(each.add ? 2 : 1, each.x), {each.x}};
                 },
                 [](const ChannelNorm& norm) {
                   const TensorType channels{{norm.x.shape[1]}, at_least_f32(norm.x.dtype)};
                   return Signature{{norm.x, channels, channels, channels, channels}, {norm.x}};
                 },
                 [](const AxisSoftmax& softmax) { return Signature{{softmax.x}, {softmax.x}}; },
                 [&](const InnerProduct& linear) {
                   return Signature{
                       {{{linear.rows, linear.in_features}, linear.dtype},
                        packed({{linear.out_features, linear.in_features}, linear.dtype}),
                        {{linear.out_features}, linear.dtype}},
                       {{{linear.rows, linear.out_features}, linear.dtype}}};
                 },
                 [&](const Conv& conv) {
                   return Signature{{conv.x(),
                                     packed({conv.weight_shape(), conv.dtype}),
                                     {{conv.out_channels}, conv.dtype}},
                                    {conv.y()}};
                 }},
      op);
}

}  // namespace tarn
