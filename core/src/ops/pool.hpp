#pragma once

// Pooling on any views. A small call goes straight to its plan.

#include "core/src/autodiff/tape.hpp"
#include "tarn/autodiff.hpp"

namespace tarn {

/// The operator for `x`, in the dense layout nearest to it.
Pool pool_op(const Pooling& pooling, TensorType x, Winners winners = Winners::none);

/// y, then the winners if any.
Tensors run_pool(Pool op, const Tensor& x);
/// Likewise for max pooling, in which the last NaN of a window wins.
Tensors run_last_nan_pool(Pool op, const Tensor& x);

/// `source` is the winners or x, if the operator takes one. If `into` is defined, that is the
/// result.
Tensor run_pool_backward(const Pool& op, const Tensor& dy, const Tensor& source,
                         const Destination& into);

/// For a backend that takes only symmetric padding. Empty if the padding is symmetric.
TensorFunction with_symmetric_padding(const Pool& op);
TensorFunction with_symmetric_padding(const PoolBackward& op);

/// Whether backends get it as a PoolVariant.
inline bool is_variant(const Pool& op) {
  return op.pooling.kind == PoolKind::min || !is_floating(op.x.dtype);
}

/// The same with maxima in place of any minima.
inline Pool with_maxima(Pool op) {
  if (op.pooling.kind == PoolKind::min) op.pooling.kind = PoolKind::max;
  return op;
}

/// For a backend that has no PoolVariant.
TensorFunction as_plain_pooling(const Pool& op);
TensorFunction as_plain_pooling(const PoolBackward& op);

/// Integers can be pooled in this type. A mean that lies halfway between two integers may then be
/// slightly off, so it is first rounded to a multiple of 1 / `grid_of_means`, which turns no other
/// mean into such a tie.
DType dtype_for_integers(const Pooling& pooling);
double grid_of_means(const Pooling& pooling);

inline bool has_indices(const Pool& op) {
  return op.winners == Winners::indices_i32 || op.winners == Winners::indices_i64;
}

}  // namespace tarn
