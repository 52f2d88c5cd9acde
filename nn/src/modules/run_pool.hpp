#pragma once

// Runs pooling operators on any views, and on backends that take only symmetric padding.

#include <vector>

#include "tarn/plan.hpp"

namespace tarn::nn {

bool is_asymmetric(const Pool& op);

/// The operator for `x`, in the dense layout nearest to it.
Pool pool_op(const Pooling& pooling, TensorType x, Winners winners = Winners::none);

/// y, then the winners if any.
std::vector<Tensor> run_pool(const Pool& op, const Tensor& x);

/// `source` is the winners or x, if the operator takes one.
void run_pool_backward(const PoolBackward& op, const Tensor& dy, Tensor source, Tensor dx);

}  // namespace tarn::nn
