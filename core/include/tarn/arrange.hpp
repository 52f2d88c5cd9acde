#pragma once

// Functions that move a tensor's values about. Negative axes count from the end.

#include "tarn/tensor.hpp"

namespace tarn {

Tensor concat(const Tensors& parts, int64_t axis);
/// Along a new axis.
Tensor stack(const Tensors& parts, int64_t axis);
/// Views with these lengths along the axis.
Tensors split(const Tensor& x, const Shape& lengths, int64_t axis);

/// Cells that leave at the end come in at the start.
Tensor roll(const Tensor& x, int64_t shift, int64_t axis);

/// Round 1 2 3, `reflect` gives 2 1 2 3 2, `replicate` 1 1 2 3 3, and `circular` 3 1 2 3 1.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

/// Adds cells before and after each of the last axes. A negative amount crops.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after,
           PadMode mode = PadMode::constant, double value = 0);

// Indices are integers, and negative ones count from the end. One out of range is an error, for
// which these wait for the device; a compiled model waits once, at its end.

/// NumPy's `take`: the axis is replaced by all the axes of `indices`.
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis);
/// PyTorch's `gather`: the result has the shape of `indices`, each of which picks along the axis.
Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices);

/// PyTorch's `interpolate`, without antialiasing.
struct ResizeOptions {
  enum class Mode : std::uint8_t { nearest, nearest_exact, linear, cubic };

  Mode mode = Mode::nearest;
  bool align_corners = false;
  /// The factor for each axis, if the size was rounded down from it.
  std::vector<double> scales{};
};

/// Gives the last axes these lengths.
Tensor resize(const Tensor& x, const Shape& size, const ResizeOptions& options = {});

}  // namespace tarn
