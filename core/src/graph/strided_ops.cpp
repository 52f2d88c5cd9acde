#include "core/src/graph/strided_ops.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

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

/// The axes that are longer than 1, from the outermost in memory to the innermost.
std::vector<int> order_of(const Strided& layout) {
  std::vector<int> order;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.shape[axis] != 1) order.push_back(axis);
  }
  std::ranges::sort(order, {},
                    [&](int axis) { return std::pair(-std::abs(layout.strides[axis]), axis); });
  return order;
}

Strided dense_in(const Shape& shape, const std::vector<int>& order) {
  Strided layout{shape, TensorType{shape}.strides()};
  int64_t step = 1;
  for (const int axis : std::views::reverse(order))
    layout.strides[axis] = std::exchange(step, step * shape[axis]);
  return layout;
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

}  // namespace

LaidOut lay_out(Fused op, const std::vector<HeldRef>& inputs,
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
  for (const TensorType& type : results) {
    op.outputs[outputs.size()].strides = stretched(dense_in(type.shape, *order), op.domain).strides;
    outputs.push_back(dense_in(type.shape, *order));
  }
  const bool only_converts = op.program.size() == 2 && op.program[0].code == Opcode::load;
  if (!only_converts) return {op.simplified(), operands, outputs};
  return {Copy{op.domain, op.inputs[0].strides, op.outputs[0].strides, op.inputs[0].dtype,
               op.outputs[0].dtype}
              .simplified(),
          operands, outputs};
}

LaidOut lay_out(Matmul op, std::vector<HeldRef>& inputs, const TensorType& result,
                Emitter& emitter) {
  std::vector<Stored> operands;
  const auto matrices = [&](Held& value, int64_t rows, int64_t columns) {
    const Shape shape{op.batch, rows, columns};
    Stored& stored = operands.emplace_back(emitter.as_it_is(value));
    if (!as_matrices(stored.layout, shape))
      stored = emitter.dense(value, MemoryFormat::channels_first);
    return as_matrices(stored.layout, shape).value_or(Matmul::Strides{});
  };
  op.allow_tf32 = emitter.options.allow_tf32;
  op.a = matrices(*inputs[0], op.rows, op.inner);
  op.constant_b = inputs[1]->constant && op.batch == 1;
  if (op.constant_b) {
    const Tensor transposed = inputs[1]->constant.value_or(Constant{}).values.transpose(-1, -2);
    inputs[1] =
        std::make_shared<Held>(Held{{transposed.shape(), op.dtype}, {}, Constant{transposed}});
    op.b = {0, 1, op.inner};
  } else {
    op.b = matrices(*inputs[1], op.inner, op.columns);
  }
  return {op, operands, {Strided::dense({result.shape})}};
}

}  // namespace tarn
