#pragma once

// Pooling on any views. A small call goes straight to its plan.

#include "core/src/autodiff/tape.hpp"
#include "tarn/autodiff.hpp"

namespace tarn {

/// The operator for `x`, in the dense layout nearest to it.
Pool pool_op(const Pooling& pooling, TensorType x, Winners winners = Winners::none);

/// y, then the winners if any.
Tensors run_pool(Pool op, const Tensor& x);
/// Likewise for max pooling, as a LastNanPool wherever that makes a difference.
Tensors run_last_nan_pool(Pool op, const Tensor& x);

/// `source` is the winners or x, if the operator takes one. If `into` is defined, that is the
/// result.
Tensor run_pool_backward(const Pool& op, const Tensor& dy, const Tensor& source,
                         const Destination& into);

/// For a backend that takes only symmetric padding. Empty if the padding is symmetric.
TensorFunction with_symmetric_padding(const Pool& op);
TensorFunction with_symmetric_padding(const PoolBackward& op);

inline bool has_indices(const Pool& op) {
  return op.winners == Winners::indices_i32 || op.winners == Winners::indices_i64;
}

}  // namespace tarn
