#include <fmt/format.h>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/rules.hpp"
#include "tarn/math.hpp"

namespace tarn {
namespace {

void check(const Matmul& op) {
  require(op.inner >= 1, "a matrix product needs terms");
  require_floating({{op.batch, op.rows, op.columns}, op.dtype});
  const auto fits = [](const Matmul::Strides& strides, int64_t rows, int64_t columns) {
    return strides.batch >= 0 && ((strides.column == 1 && strides.row >= columns) ||
                                  (strides.row == 1 && strides.column >= rows));
  };
  require(fits(op.a, op.rows, op.inner) && fits(op.b, op.inner, op.columns),
          "each matrix must be row-major or column-major");
  require(!op.constant_b || (op.batch == 1 && op.b == Matmul::Strides{0, 1, op.inner}),
          "a constant b is one dense column-major matrix");
}

Signature types(const Matmul& op, const Kernel& kernel) {
  const auto reach = [&](const Matmul::Strides& strides, int64_t rows, int64_t columns) {
    return reach_of({op.batch, rows, columns}, {strides.batch, strides.row, strides.column},
                    op.dtype);
  };
  return {{reach(op.a, op.rows, op.inner), packed_or(reach(op.b, op.inner, op.columns), kernel)},
          {{{op.batch, op.rows, op.columns}, op.dtype}}};
}

/// Both have the same leading axes.
Tensor product(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  const Matmul op{.batch = Shape(shape.begin(), shape.end() - 2).elements(),
                  .rows = shape.end()[-2],
                  .inner = shape.back(),
                  .columns = b.shape().back(),
                  .dtype = a.dtype()};
  shape.back() = op.columns;
  return apply(op, {a, b}, {{shape, op.dtype}})[0];
}

/// The product, laid out like `operand`: a transposed weight gets a transposed gradient.
Tensor product_like(const Tensor& operand, const Tensor& a, const Tensor& b) {
  if (operand.strides().back() <= operand.strides().end()[-2]) return product(a, b);
  return product(b.transpose(-1, -2), a.transpose(-1, -2)).transpose(-1, -2);
}

Pullback gradient(const Matmul& /*op*/, const Tensors& inputs, const Tensors& /*outputs*/) {
  return {inputs, [](const Backward& call) {
            const Tensor& a = call.kept[0];
            const Tensor& b = call.kept[1];
            return Tensors{
                call.needs[0] ? product_like(a, call.dy[0], b.transpose(-1, -2)) : Tensor(),
                call.needs[1] ? product_like(b, a.transpose(-1, -2), call.dy[0]) : Tensor()};
          }};
}

TensorFunction through_f32(const Matmul& op, bool /*declined*/) {
  if (size_of(op.dtype) != 2) return nullptr;
  return [](const Tensors& inputs) {
    return Tensors{
        product(inputs[0].to(DType::f32), inputs[1].to(DType::f32)).to(inputs[0].dtype())};
  };
}

}  // namespace

const Rules<Matmul> Matmul::rules{
    .check = check,
    .signature = types,
    .words =
        [](const Matmul& op) {
          return fmt::format("matrix product of {} {}x{} by {}x{} in {}", op.batch, op.rows,
                             op.inner, op.inner, op.columns, to_string(op.dtype));
        },
    .cost =
        [](const Matmul& op) {
          return Cost{.multiply_adds = Shape{op.batch, op.rows, op.inner, op.columns}.elements()};
        },
    .gradient = gradient,
    .decomposition = through_f32};

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Shape& left = a.shape();
  const Shape& right = b.shape();
  if (left.empty() || right.empty() || left.back() != right.end()[right.rank() == 1 ? -1 : -2])
    throw InvalidArgument(
        fmt::format("cannot multiply the matrices {} and {}", to_string(left), to_string(right)));
  const DType dtype = promote(a.dtype(), b.dtype());
  require_floating({{}, dtype});
  if (right.rank() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  if (right.rank() == 2) {
    // All of a's rows make one large product.
    Shape shape(left.begin(), left.end() - 1);
    const Tensor rows = reshaped(a.to(dtype), {shape.elements(), left.back()});
    shape.push_back(right[1]);
    return reshaped(product(rows, b.to(dtype)), shape);
  }
  if (left.rank() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
  const Shape batch =
      broadcast(Shape(left.begin(), left.end() - 2), Shape(right.begin(), right.end() - 2));
  const auto batched = [&](const Tensor& matrices) {
    Shape shape = batch;
    shape.insert(shape.end(), matrices.shape().end() - 2, matrices.shape().end());
    return matrices.to(dtype).broadcast_to(shape);
  };
  return product(batched(a), batched(b));
}

}  // namespace tarn
