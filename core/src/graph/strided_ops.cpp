#include "core/src/graph/strided_ops.hpp"

#include <algorithm>

namespace tarn {
namespace {

/// Past this, copying an operand into the others' order costs less than reading it across its own.
constexpr int64_t fewest_to_transpose = 1 << 15;

/// Whether it has an element of its own for every point.
bool is_full(const Strided& layout) {
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] == 0) return false;
  }
  return true;
}

/// `[batch, rows, columns]`, if a library can take the value as it lies.
std::optional<Matmul::Strides> as_matrices(const Strided& layout, const Shape& shape) {
  const std::optional<Strided> flat = viewed(layout, Reshape{shape});
  if (!flat) return std::nullopt;
  const int64_t batch = shape[0] > 1 ? flat->strides[0] : 0;
  const int64_t row = flat->strides[1];
  const int64_t column = flat->strides[2];
  if (batch < 0) return std::nullopt;
  if ((shape[2] == 1 || column == 1) && (shape[1] == 1 || row >= shape[2]))
    return Matmul::Strides{batch, shape[1] == 1 ? shape[2] : row, 1};
  if ((shape[1] == 1 || row == 1) && column >= shape[1]) return Matmul::Strides{batch, 1, column};
  return std::nullopt;
}

LaidOut lay_out_fused(Fused op, const std::vector<HeldRef>& inputs,
                      const std::vector<TensorType>& results, Emitter& emitter) {
  std::vector<Stored> operands;
  std::optional<std::vector<int>> order;
  for (const HeldRef& input : inputs) {
    Stored& stored = operands.emplace_back(emitter.as_it_is(*input));
    stored.layout = stretched(stored.layout, op.domain);
    if (!order && !input->constant && is_full(stored.layout)) order = order_of(stored.layout);
  }
  if (!order) order = order_of(Strided::dense({op.domain, DType::f32, results[0].format}));

  for (std::size_t i = 0; i < operands.size(); ++i) {
    Stored& stored = operands[i];
    if (op.domain.elements() >= fewest_to_transpose && is_full(stored.layout) &&
        order_of(stored.layout).back() != order->back()) {
      const Stored source =
          std::exchange(stored, emitter.allocate(stored.dtype, dense_in(op.domain, *order)));
      emitter.copy(source, stored);
    }
    op.inputs[i].strides = stored.layout.strides;
  }
  std::vector<Strided> outputs;
  outputs.reserve(results.size());
  for (const TensorType& type : results) outputs.push_back(dense_in(type.shape, *order));
  const auto op_for = [op](const std::vector<Strided>& layouts) -> Op {
    Fused whole = op;
    for (std::size_t i = 0; i < layouts.size(); ++i)
      whole.outputs[i].strides = stretched(layouts[i], op.domain).strides;
    const bool only_converts = op.program.size() == 2 && op.program[0].code == Opcode::load;
    if (!only_converts) return whole.simplified();
    return Copy{op.domain, op.inputs[0].strides, whole.outputs[0].strides, op.inputs[0].dtype,
                op.outputs[0].dtype}
        .simplified();
  };
  return {op_for, operands, outputs};
}

LaidOut lay_out_product(Matmul op, const std::vector<HeldRef>& inputs, const TensorType& result,
                        Emitter& emitter) {
  LaidOut laid_out{{}, {}, {Strided::dense({result.shape})}, false};
  const auto matrices = [&](Held& value, int64_t rows, int64_t columns) {
    const Shape shape{op.batch, rows, columns};
    Stored& stored = laid_out.inputs.emplace_back(emitter.as_it_is(value));
    if (!as_matrices(stored.layout, shape))
      stored = emitter.dense(value, MemoryFormat::channels_first);
    return as_matrices(stored.layout, shape).value_or(Matmul::Strides{});
  };
  op.a = matrices(*inputs[0], op.rows, op.inner);
  op.constant_b = inputs[1]->constant && op.batch == 1;
  if (op.constant_b) {
    const Tensor transposed = inputs[1]->constant.value_or(Constant{}).values.transpose(-1, -2);
    laid_out.weight =
        std::make_shared<Held>(Held{{transposed.shape(), op.dtype}, {}, Constant{transposed}});
    op.b = {0, 1, op.inner};
  } else {
    op.b = matrices(*inputs[1], op.inner, op.columns);
  }
  const bool has_bias = inputs.size() > 2;
  if (has_bias) laid_out.inputs.push_back(emitter.dense(*inputs[2], MemoryFormat::channels_first));
  laid_out.op_for = [=](const std::vector<Strided>&) {
    return has_bias ? Op(MatmulLayer{op}) : op;
  };
  return laid_out;
}

/// Empty unless the device has a kernel for the layer as a FrozenConvolution.
std::optional<LaidOut> lay_out_frozen(ConvolutionLayer layer, const std::vector<HeldRef>& inputs,
                                      Emitter& emitter) {
  constexpr int64_t channels_of_a_picture = 4;
  if (!emitter.options.tune || !inputs[1]->constant || inputs[0]->constant) return std::nullopt;
  Convolution& op = layer.convolution;
  op.format = MemoryFormat::channels_last;
  const Strided given = inputs[0]->forms[0].layout;
  const bool stays =
      std::ranges::min(given.strides) >= 0 &&
      (given.strides[1] == 1 || (op.in_channels <= channels_of_a_picture && op.groups == 1));
  const auto op_for = [layer, x = stays ? given.strides
                                        : op.x().strides()](const std::vector<Strided>& y) {
    return FrozenConvolution{layer, x, y[0].strides};
  };
  LaidOut laid_out{op_for, {}, {Strided::dense(op.y())}, true, inputs[1]};
  if (!std::holds_alternative<Plan>(emitter.try_plan(op_for(laid_out.outputs))))
    return std::nullopt;
  laid_out.inputs.push_back(stays ? emitter.as_it_is(*inputs[0])
                                  : emitter.dense(*inputs[0], op.format));
  for (const HeldRef& input : std::span(inputs).subspan(2))
    laid_out.inputs.push_back(emitter.dense(*input, op.format));
  return laid_out;
}

LaidOut lay_out_attention(const FusedAttention& op, const std::vector<HeldRef>& inputs,
                          const std::vector<TensorType>& results, Emitter& emitter) {
  LaidOut laid_out;
  std::vector<Strided> layouts;
  for (const HeldRef& input : inputs) {
    Stored& stored = laid_out.inputs.emplace_back(emitter.as_it_is(*input));
    if (stored.layout.strides[3] != 1 || std::ranges::min(stored.layout.strides) <= 0)
      stored = emitter.dense(*input, MemoryFormat::channels_first);
    layouts.push_back(stored.layout);
  }
  // If the query's heads lie side by side, so do the results', and joining them copies nothing.
  const bool heads_last = layouts[0].strides[1] < layouts[0].strides[2];
  for (const TensorType& type : results) {
    laid_out.outputs.push_back(heads_last && type.dtype == op.dtype
                                   ? dense_in(type.shape, {0, 2, 1, 3})
                                   : Strided::dense(type));
  }
  laid_out.op_for = [op, layouts](const std::vector<Strided>& outputs) {
    FusedAttention whole = op;
    for (const auto* list : {&layouts, &outputs}) {
      for (const Strided& layout : *list) whole.strides.emplace_back(layout.strides).back() = 1;
    }
    return whole;
  };
  return laid_out;
}

}  // namespace

std::optional<LaidOut> lay_out(const Op& op, const std::vector<HeldRef>& inputs,
                               const std::vector<TensorType>& results, Emitter& emitter) {
  if (const auto* fused = std::get_if<Fused>(&op))
    return lay_out_fused(*fused, inputs, results, emitter);
  if (const auto* product = std::get_if<Matmul>(&op))
    return lay_out_product(*product, inputs, results[0], emitter);
  if (const auto* layer = std::get_if<MatmulLayer>(&op))
    return lay_out_product(layer->product, inputs, results[0], emitter);
  if (const auto* layer = std::get_if<ConvolutionLayer>(&op))
    return lay_out_frozen(*layer, inputs, emitter);
  if (const auto* attention = std::get_if<FusedAttention>(&op))
    return lay_out_attention(*attention, inputs, results, emitter);
  return std::nullopt;
}

}  // namespace tarn
