#pragma once

// What several backends ask about the windows along an axis.

#include "tarn/pooling.hpp"

namespace tarn {

/// The most input cells in a window.
inline int64_t covered(const Axis& axis) {
  return std::min(axis.kernel, ceil_div(axis.input, axis.dilation));
}

inline bool has_empty_window(const Axis& axis) {
  for (int64_t i = 0; i < axis.output; ++i) {
    if (axis.window(i).count == 0) return true;
  }
  return false;
}

}  // namespace tarn
