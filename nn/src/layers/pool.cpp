#include "core/src/ops/pool.hpp"

#include <fmt/format.h>

#include "nn/src/layers/pool_family.hpp"
#include "nn/src/modules/running.hpp"
#include "tarn/nn/pool_module.hpp"

namespace tarn::nn {
namespace {

Winners indices_of(DType index_type) {
  if (index_type != DType::i32 && index_type != DType::i64) {
    throw InvalidArgument(fmt::format("indices are i64 or i32, not {}", to_string(index_type)));
  }
  return index_type == DType::i32 ? Winners::indices_i32 : Winners::indices_i64;
}

}  // namespace

Tensor pool(const Tensor& x, const Pooling& pooling) {
  return run_pool(pool_op(pooling, x.type()), x)[0];
}

WithIndices pool_with_indices(const Tensor& x, const Pooling& pooling, DType index_type) {
  const Tensors outputs = run_pool(pool_op(pooling, x.type(), indices_of(index_type)), x);
  return {outputs[0], outputs[1]};
}

void pool_backward_from_input(const Pooling& pooling, const Tensor& x, const Tensor& dy,
                              const Tensor& dx, double factor) {
  dx.require_writable();
  run_pool_backward(pool_op(pooling, x.type()), dy, x, {dx, factor});
}

void pool_backward_from_indices(const Pooling& pooling, const Tensor& indices, const Tensor& dy,
                                const Tensor& dx, double factor) {
  run_pool_backward(pool_op(pooling, dx.type(), indices_of(indices.dtype())), dy, indices,
                    {dx, factor});
}

WithIndices PoolModule::forward_with_indices(const Tensor& x, DType index_type) const {
  const Tensors outputs = run_as(*this, [&] {
    return run_pool(pool_op(resolve(x.shape()), x.type(), indices_of(index_type)), x);
  });
  return {outputs[0], outputs[1]};
}

Tensor PoolModule::compute(const Tensor& x) const { return pool(x, resolve(x.shape())); }

Tensors PoolModule::compute_all(const Tensors& inputs) const {
  if (!returns_indices() || inputs.size() != 1) return Module::compute_all(inputs);
  const WithIndices both = pool_with_indices(inputs[0], resolve(inputs[0].shape()));
  return {both.values, both.indices};
}

std::vector<std::string> PoolModule::output_names() const {
  return pooled_names(returns_indices());
}

/// One operator needs no tape, which would add a third to the time of a small call.
Tensor PoolModule::compute_and_save(const Tensor& x, Saved& saved) const {
  const Pooling pooling = resolve(x.shape());
  if (pooling.kind == PoolKind::lp) return Module::compute_and_save(x, saved);
  const Pool op =
      pool_op(pooling, x.type(), pooling.has_winners() ? Winners::saved : Winners::none);
  saved.op = op;
  saved.tensors = run_pool(op, x);
  // What stays is the winners, if any.
  Tensor y = std::move(saved.tensors.front());
  saved.tensors.erase(saved.tensors.begin());
  return y;
}

}  // namespace tarn::nn
