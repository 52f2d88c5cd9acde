#pragma once

#include "tarn/tensor.hpp"

namespace tarn {

/// The cells of `x` at some positions along an axis, which must be within it.
Tensor pick(const Tensor& x, int axis, const std::vector<int64_t>& positions);

/// In i64, and counted from the start. One that is outside `length` is an error.
Tensor checked_indices(const Tensor& indices, int64_t length);
/// `take`, with such indices.
Tensor taken(const Tensor& x, const Tensor& indices, int axis);
/// `gather`, with such indices, which differ from x in shape only along the axis.
Tensor gathered(const Tensor& x, const Tensor& indices, int axis);
/// Its inverse: zeros with `length` cells along the axis, and each value at its index. Of values
/// with the same index, the last stays.
Tensor put(const Tensor& values, const Tensor& indices, int axis, int64_t length);
/// The transpose of `taken` on a matrix: `count` rows in at least f32, each the sum of those with
/// its index.
Tensor summed_into_rows(const Tensor& rows, const Tensor& indices, int64_t count);

/// `take`, for which a negative index is an error too.
Tensor take_from_start(const Tensor& x, const Tensor& indices, int axis);

}  // namespace tarn
