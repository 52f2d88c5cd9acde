#include "backends/onednn/kernels.hpp"
#include "backends/onednn/primitive.hpp"
#include "core/src/ops/rules.hpp"
#include "core/src/scratch.hpp"

namespace tarn::onednn {
namespace {

Kernel kernel_of(const Primitive& multiply) {
  const auto run = [multiply](const Buffers& buffers) {
    multiply({{DNNL_ARG_SRC, buffers.in[0]},
              {DNNL_ARG_WEIGHTS, buffers.in[1]},
              {DNNL_ARG_BIAS, buffers.in[2]},
              {DNNL_ARG_DST, buffers.out[0]}},
             buffers.scratch);
  };
  return {multiply.name(), run, multiply.scratch_bytes()};
}

/// An inner product chooses its weight's layout, which a matrix product of oneDNN 2 does not.
Prepared with_packed_b(const Matmul& op, bool has_bias) {
  const Primitive multiply([=] {
    return describe<dnnl::inner_product_forward>(
        shareable(), dnnl::prop_kind::forward_inference,
        layout_of({op.rows, op.inner}, op.dtype, Tag::ab),
        layout_of({op.columns, op.inner}, op.dtype, Tag::any),
        has_bias ? layout_of({op.columns}, op.dtype, Tag::a) : Layout(),
        layout_of({op.rows, op.columns}, op.dtype, Tag::ab));
  });
  if (multiply.is_reference()) return no_fast_kernel;
  Kernel kernel = kernel_of(multiply);
  const Layout plain = layout_of({op.columns, op.inner}, op.dtype, Tag::ab);
  if (multiply.layout(DNNL_ARG_WEIGHTS) != plain) {
    kernel.pack = packer(Primitive::reorder(plain, multiply.layout(DNNL_ARG_WEIGHTS)));
    kernel.packed_bytes = multiply.bytes(DNNL_ARG_WEIGHTS);
  }
  return kernel;
}

Prepared prepare_product(const Matmul& op, bool has_bias) {
  if (op.dtype != DType::f32 && op.dtype != DType::bf16) return no_fast_kernel;
  const Signature types = signature(op, {});
  for (const TensorType& type : {types.inputs[0], types.inputs[1], types.outputs[0]}) {
    if (type.bytes() >= most_call_bytes) return too_large;
  }
  if (op.constant_b && op.a.row == op.inner && op.a.column == 1) return with_packed_b(op, has_bias);

  const auto matrices = [&](int64_t batch, const Matmul::Strides& strides, int64_t rows,
                            int64_t columns) {
    const bool has_batch = batch > 1 && strides.batch != 0;
    return layout_of(
        {has_batch ? batch : 1, rows, columns}, op.dtype,
        {has_batch ? strides.batch : std::max(rows * strides.row, columns * strides.column),
         strides.row, strides.column});
  };
  const auto described = [&](int64_t batch) {
    return Primitive(
        [a = matrices(batch, op.a, op.rows, op.inner),
         b = matrices(batch, op.b, op.inner, op.columns),
         bias = has_bias ? layout_of({1, 1, op.columns}, op.dtype, Tag::abc) : Layout(),
         y = layout_of({batch, op.rows, op.columns}, op.dtype, Tag::abc)] {
          return describe<dnnl::matmul>(shareable(), a, b, bias, y);
        });
  };
  // oneDNN takes a batch only if its matrices lie one after another.
  const auto are_in_turn = [](const Matmul::Strides& strides, int64_t rows, int64_t columns) {
    return strides.batch >= std::max(rows * strides.row, columns * strides.column);
  };
  const int64_t at_once =
      are_in_turn(op.a, op.rows, op.inner) && are_in_turn(op.b, op.inner, op.columns) ? op.batch
                                                                                      : 1;
  const Primitive multiply = described(at_once);
  if (multiply.is_reference() && op.dtype != DType::f32) return no_fast_kernel;
  Kernel kernel = kernel_of(multiply);
  kernel.run = [op, at_once, run = kernel.run](Buffers buffers) {
    for (int64_t first = 0; first < op.batch; first += at_once) {
      run(buffers);
      if (first + at_once == op.batch) break;
      buffers.in[0] = advanced(buffers.in[0], op.a.batch * size_of(op.dtype));
      buffers.in[1] = advanced(buffers.in[1], op.b.batch * size_of(op.dtype));
      buffers.out[0] = advanced(buffers.out[0], op.rows * op.columns * size_of(op.dtype));
    }
  };
  return kernel;
}

}  // namespace

Prepared prepare(const Matmul& op) { return prepare_product(op, false); }

Prepared prepare(const MatmulLayer& op) { return prepare_product(op.product, true); }

}  // namespace tarn::onednn
