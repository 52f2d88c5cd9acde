#include "core/src/ops/gather.hpp"

#include <fmt/format.h>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/rules.hpp"
#include "tarn/arrange.hpp"
#include "tarn/math.hpp"

namespace tarn {
namespace {

void check(const Gather& op) {
  require(op.axis >= 0 && op.axis < op.x.shape.rank(), "a gather needs one of its input's axes");
  require(op.x.bytes() > 0 || op.y().bytes() == 0, "there is nothing to gather from");
}

TensorType indices_type(const Gather& op) {
  return op.index_per_element ? TensorType{op.y().shape, DType::i64, op.x.format}
                              : TensorType{{op.count}, DType::i64};
}

std::string words(const Gather& op) {
  return fmt::format("gather of {} along axis {} of {}", op.count, op.axis, to_string(op.x));
}

Pullback gradient(const Gather& op, const Tensors& inputs, const Tensors& /*outputs*/) {
  ScatterAdd transpose{op};
  transpose.forward.x.dtype = at_least_f32(op.x.dtype);
  return {{inputs[1]}, [transpose](const Backward& call) {
            const TensorType& dx = transpose.forward.x;
            return apply(transpose, {call.dy[0].to(dx.dtype), call.kept[0]}, {dx});
          }};
}

Signature transposed_signature(const Gather& op) { return {{op.y(), indices_type(op)}, {op.x}}; }

Pullback gathering_pullback(const Gather& op, const Tensor& indices) {
  return {{indices},
          [op](const Backward& call) { return apply(op, {call.dy[0], call.kept[0]}, {op.y()}); }};
}

Tensor run_gather(const Tensor& x, int axis, const Tensor& indices, bool index_per_element) {
  const Gather op{x.type(), axis, indices.shape()[index_per_element ? axis : 0], index_per_element};
  check(op);
  return apply(op, {x, indices}, {op.y()})[0];
}

void require_integers(const Tensor& indices) {
  if (is_floating(indices.dtype()) || indices.dtype() == DType::boolean)
    throw InvalidArgument(fmt::format("indices are integers, not {}", to_string(indices.dtype())));
}

}  // namespace

const Rules<Gather> Gather::rules{
    .check = check,
    .signature = [](const Gather& op,
                    const Kernel&) { return Signature{{op.x, indices_type(op)}, {op.y()}}; },
    .words = words,
    .place = [](Gather& op, const Surroundings& around) { op.x.format = around.format; },
    .gradient = gradient};

const Rules<ScatterAdd> ScatterAdd::rules{
    .check =
        [](const ScatterAdd& op) {
          check(op.forward);
          require(op.forward.x.dtype == DType::f32 || op.forward.x.dtype == DType::f64,
                  "a scatter adds in f32 or f64");
        },
    .signature = [](const ScatterAdd& op,
                    const Kernel&) { return transposed_signature(op.forward); },
    .words = [](const ScatterAdd& op) { return "backward " + words(op.forward); },
    .place = [](ScatterAdd& op,
                const Surroundings& around) { op.forward.x.format = around.format; },
    .gradient = [](const ScatterAdd& op, const Tensors& inputs,
                   const Tensors&) { return gathering_pullback(op.forward, inputs[1]); }};

const Rules<Put> Put::rules{
    .check = [](const Put& op) { check(op.inverse); },
    .signature = [](const Put& op, const Kernel&) { return transposed_signature(op.inverse); },
    .words = [](const Put& op) { return "inverse of a " + words(op.inverse); },
    .place = [](Put& op, const Surroundings& around) { op.inverse.x.format = around.format; },
    // As in PyTorch, a value that a later one replaced gets the gradient too.
    .gradient = [](const Put& op, const Tensors& inputs,
                   const Tensors&) { return gathering_pullback(op.inverse, inputs[1]); }};

TensorType Gather::y() const {
  TensorType type = x;
  type.shape[axis] = count;
  return type;
}

Tensor taken(const Tensor& x, const Tensor& indices, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return reshaped(run_gather(x, axis, reshaped(indices, {indices.shape().elements()}), false),
                  shape);
}

Tensor gathered(const Tensor& x, const Tensor& indices, int axis) {
  return run_gather(x, axis, indices, true);
}

Tensor put(const Tensor& values, const Tensor& indices, int axis, int64_t length) {
  Gather inverse{values.type(), axis, values.shape()[axis], true};
  inverse.x.shape[axis] = length;
  check(inverse);
  return apply(Put{inverse}, {values, indices}, {inverse.x})[0];
}

Tensor checked_indices(const Tensor& indices, int64_t length) {
  require_integers(indices);
  require_indices(indices, -length, length - 1);
  return formula(
      [](const Tensor& given, double count) {
        const Tensor wide = given.to(DType::i64);
        return where(wide < 0, wide + static_cast<int64_t>(count), wide);
      },
      indices, length);
}

Tensor summed_into_rows(const Tensor& rows, const Tensor& indices, int64_t count) {
  const TensorType table{{count, rows.shape()[1]}, at_least_f32(rows.dtype())};
  const ScatterAdd op{Gather{table, 0, rows.shape()[0]}};
  return apply(op, {rows.to(op.forward.x.dtype), indices}, {op.forward.x})[0];
}

Tensor pick(const Tensor& x, int axis, const std::vector<int64_t>& positions) {
  return run_gather(x, axis, Tensor::from({std::ssize(positions)}, positions, x.device()), false);
}

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  const int along = x.shape().resolve_axis(axis);
  return taken(x, checked_indices(indices, x.shape()[along]), along);
}

Tensor take_from_start(const Tensor& x, const Tensor& indices, int axis) {
  require_integers(indices);
  require_indices(indices, 0, x.shape()[axis] - 1);
  return taken(x, indices.to(DType::i64), axis);
}

Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices) {
  const int along = x.shape().resolve_axis(axis);
  const Shape& shape = indices.shape();
  Tensor corner = x;
  for (int other = 0; other < x.shape().rank(); ++other) {
    if (shape.rank() != x.shape().rank() || (other != along && shape[other] > x.shape()[other])) {
      throw InvalidArgument(fmt::format("the indices {} do not fit within {} outside axis {}",
                                        to_string(shape), to_string(x.shape()), along));
    }
    if (other != along && shape[other] < x.shape()[other])
      corner = corner.slice(other, 0, shape[other]);
  }
  return gathered(corner, checked_indices(indices, x.shape()[along]), along);
}

}  // namespace tarn
