#include <fmt/format.h>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/products.hpp"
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

/// The elements of all but the last axes.
int64_t leading(const Shape& shape, int last) {
  return Shape(shape.begin(), shape.end() - last).elements();
}

/// The product, laid out like `operand`: a transposed weight gets a transposed gradient.
Tensor product_like(const Tensor& operand, const Tensor& a, const Tensor& b) {
  if (operand.strides().back() <= operand.strides().end()[-2]) return product(a, b);
  return product(b.transpose(-1, -2), a.transpose(-1, -2)).transpose(-1, -2);
}

Tensors factor_gradients(const Backward& call) {
  const Tensor& a = call.kept[0];
  const Tensor& b = call.kept[1];
  const Tensor& dy = call.dy[0];
  // First, so that the sum can join the kernel that makes dy.
  const Tensor of_bias =
      call.needs.size() > 2 && call.needs[2] ? sum_to(dy, {dy.shape().back()}) : Tensor();
  const bool is_flat = a.shape().rank() != b.shape().rank();
  const auto rows = [&](const Tensor& x) {
    return is_flat ? reshaped(x, {leading(x.shape(), 1), x.shape().back()}) : x;
  };
  const auto of_a = [&](const Tensor& other) {
    return is_flat ? product(dy, other) : product_like(a, dy, other);
  };
  return {call.needs[0] ? of_a(b.transpose(-1, -2)) : Tensor(),
          call.needs[1] ? product_like(b, rows(a).transpose(-1, -2), rows(dy)) : Tensor(), of_bias};
}

template <class Operator>
Pullback gradient(const Operator& /*op*/, const Tensors& inputs, const Tensors& /*outputs*/) {
  return {{inputs[0], inputs[1]}, factor_gradients};
}

std::string words(const Matmul& op) {
  const auto order = [](const Matmul::Strides& strides) {
    return strides.column == 1 ? "" : " column-major";
  };
  return fmt::format("matrix product of {} {}x{}{} by {}x{}{} in {}", op.batch, op.rows, op.inner,
                     order(op.a), op.inner, op.columns, order(op.b), to_string(op.dtype));
}

Cost cost(const Matmul& op) {
  return {.multiply_adds = Shape{op.batch, op.rows, op.inner, op.columns}.elements()};
}

TensorFunction through_f32(const Matmul& op, bool /*declined*/) {
  if (size_of(op.dtype) != 2) return nullptr;
  return [](const Tensors& inputs) {
    return Tensors{
        product(inputs[0].to(DType::f32), inputs[1].to(DType::f32)).to(inputs[0].dtype())};
  };
}

}  // namespace

const Rules<Matmul> Matmul::rules{.check = check,
                                  .signature = types,
                                  .words = words,
                                  .cost = cost,
                                  .gradient = gradient<Matmul>,
                                  .decomposition = through_f32};

const Rules<MatmulLayer> MatmulLayer::rules{
    .check =
        [](const MatmulLayer& op) {
          check(op.product);
          require(op.product.batch == 1, "a product with a bias has no batch");
        },
    .signature =
        [](const MatmulLayer& op, const Kernel& kernel) {
          Signature all = types(op.product, kernel);
          all.inputs.push_back({{op.product.columns}, op.product.dtype});
          return all;
        },
    .words = [](const MatmulLayer& op) { return words(op.product) + ", with a bias"; },
    .cost = [](const MatmulLayer& op) { return cost(op.product); },
    .gradient = gradient<MatmulLayer>,
    .decomposition = [](const MatmulLayer&, bool) -> TensorFunction {
      return [](const Tensors& in) { return Tensors{tarn::product(in[0], in[1]) + in[2]}; };
    }};

Tensor product(const Tensor& a, const Tensor& b, const Tensor& bias) {
  require_floating(a.type());
  Shape shape = a.shape();
  const bool is_batched = b.shape().rank() > 2;
  const Matmul op{.batch = leading(b.shape(), 2),
                  .rows = is_batched ? shape.end()[-2] : leading(shape, 1),
                  .inner = shape.back(),
                  .columns = b.shape().back(),
                  .dtype = a.dtype()};
  shape.back() = op.columns;
  if (bias.defined() && op.inner > 0)
    return apply(MatmulLayer{op}, {a, b, bias}, {{shape, op.dtype}})[0];
  const Tensor y = apply(op, {a, b}, {{shape, op.dtype}})[0];
  return bias.defined() ? y + bias : y;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Shape& left = a.shape();
  const Shape& right = b.shape();
  if (left.empty() || right.empty() || left.back() != right.end()[right.rank() == 1 ? -1 : -2])
    throw InvalidArgument(
        fmt::format("cannot multiply the matrices {} and {}", to_string(left), to_string(right)));
  const DType dtype = promote(a.dtype(), b.dtype());
  require_floating({{}, dtype});
  if (right.rank() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  if (right.rank() == 2) return product(a.to(dtype), b.to(dtype));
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
