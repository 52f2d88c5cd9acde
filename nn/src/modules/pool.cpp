#include <fmt/format.h>

#include "core/src/signature.hpp"
#include "nn/src/graph/trace.hpp"
#include "nn/src/modules/run_pool.hpp"
#include "tarn/nn/pool_module.hpp"

namespace tarn::nn {
namespace {

Winners indices_of(DType index_type) {
  if (index_type != DType::i32 && index_type != DType::i64) {
    throw InvalidArgument(fmt::format("indices are i64 or i32, not {}", to_string(index_type)));
  }
  return index_type == DType::i32 ? Winners::indices_i32 : Winners::indices_i64;
}

Pool saving_op(const Pooling& pooling, const TensorType& x) {
  return pool_op(pooling, x, pooling.kind == PoolKind::max ? Winners::saved : Winners::none);
}

}  // namespace

Tensor pool(const Tensor& x, const Pooling& pooling) {
  const Pool op = pool_op(pooling, x.type());
  if (!x.is_placeholder()) return run_pool(op, x)[0];
  validate(op);
  return record(op, {&x, 1}, op.y());
}

WithIndices pool_with_indices(const Tensor& x, const Pooling& pooling, DType index_type) {
  const std::vector<Tensor> outputs =
      run_pool(pool_op(pooling, x.type(), indices_of(index_type)), x);
  return {outputs[0], outputs[1]};
}

void pool_backward_from_input(const Pooling& pooling, const Tensor& x, const Tensor& dy,
                              const Tensor& dx, double factor) {
  run_pool_backward({pool_op(pooling, x.type()), factor}, dy, x, dx);
}

void pool_backward_from_indices(const Pooling& pooling, const Tensor& indices, const Tensor& dy,
                                const Tensor& dx, double factor) {
  run_pool_backward({pool_op(pooling, dx.type(), indices_of(indices.dtype())), factor}, dy, indices,
                    dx);
}

WithIndices PoolModule::forward_with_indices(const Tensor& x, DType index_type) const {
  children();  // Throws if it was moved from.
  return at_place(place_of(*this, ""),
                  [&] { return pool_with_indices(x, resolve(x.shape()), index_type); });
}

Tensor PoolModule::compute(const Tensor& x) const { return pool(x, resolve(x.shape())); }

Tensor PoolModule::compute_and_save(const Tensor& x, Saved& saved) const {
  const Pool op = saving_op(resolve(x.shape()), saved.input);
  const std::vector<Tensor> outputs = run_pool(op, x);
  if (op.pooling.kind == PoolKind::max) saved.tensors = {outputs[1]};
  if (op.pooling.kind == PoolKind::lp) saved.tensors = {x};
  saved.op = op;
  return outputs[0];
}

void PoolModule::compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                                  double factor) const {
  const Pool op = saving_op(resolve(saved.input.shape), saved.input);
  if (saved.op != Op(op)) throw InvalidArgument("the saved state comes from another layer");
  run_pool_backward({op, factor}, dy, saved.tensors.empty() ? Tensor() : saved.tensors[0], dx);
}

}  // namespace tarn::nn
