#pragma once

#include "tarn/tensor.hpp"

namespace tarn::nn {

/// With `allows_empty_rows`, a row of nothing but -inf gives 0, and otherwise NaN.
Tensor softmax_along(const Tensor& x, int axis, bool allows_empty_rows);

}  // namespace tarn::nn
