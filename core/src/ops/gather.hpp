#pragma once

#include "tarn/tensor.hpp"

namespace tarn {

/// The cells of `x` at some positions along an axis, which must be within it.
Tensor pick(const Tensor& x, int axis, const std::vector<int64_t>& positions);

/// `take`, for which a negative index is an error too.
Tensor take_from_start(const Tensor& x, const Tensor& indices, int axis);

}  // namespace tarn
