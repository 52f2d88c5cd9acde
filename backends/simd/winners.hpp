#pragma once

#include <utility>

#include "core/src/ops/axes.hpp"
#include "tarn/ops.hpp"

namespace tarn::simd {

/// How a position names the winner of a window: the sum over the axes of its tap, counted from the
/// window's first real cell, times a weight.
struct WinnerCode {
  /// A window of up to 256 cells is saved in a byte, with its cells numbered in row-major order.
  /// Otherwise a position is the distance in the plane from the window's first cell.
  DType dtype = DType::u8;
  std::array<int64_t, 3> taps{};
  std::array<int64_t, 3> weights{};
  /// The cells of the plane from one place to the next along each axis.
  std::array<int64_t, 3> pitches{};
  /// The cells of the plane from one tap to the next.
  std::array<int64_t, 3> steps{};

  explicit WinnerCode(const Pool& op) {
    int64_t cells = 1;
    int64_t pitch = 1;
    for (int i = 2; i >= 0; --i) {
      const Axis& axis = op.pooling.axes[i];
      taps[i] = covered(axis);
      weights[i] = std::exchange(cells, cells * taps[i]);
      pitches[i] = std::exchange(pitch, pitch * axis.input);
      steps[i] = std::min(axis.dilation, axis.input) * pitches[i];
    }
    if (op.winners == Winners::saved && cells <= 256) return;
    dtype = op.winners == Winners::indices_i64 ? DType::i64 : DType::i32;
    weights = steps;
  }

  int64_t largest() const {
    return (taps[0] - 1) * weights[0] + (taps[1] - 1) * weights[1] + (taps[2] - 1) * weights[2];
  }

  int64_t saved_bytes(const Pool& op) const {
    return op.winners == Winners::saved ? op.y().shape.elements() * size_of(dtype) : 0;
  }
};

}  // namespace tarn::simd
