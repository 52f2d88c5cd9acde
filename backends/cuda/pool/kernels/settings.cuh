#pragma once

// source.cpp puts constants in front of each pooling kernel, named after the members of Task and
// Design that they come from. These are their types.

namespace tarn::cuda::pool {

enum class Kind : char { average, max, lp };

/// How a winner is written down.
enum class Label : char {
  none,
  /// Its row-major number within the window, padding included.
  tap,
  /// Its row-major offset within the plane.
  index,
};

/// The most taps of an axis that a thread holds at once. A longer window takes them in a loop.
inline constexpr int most_unrolled_taps = 32;

/// The windows of one axis, for kernels that unroll them.
struct Taps {
  int kernel = 1;
  int stride = 1;
  int dilation = 1;
  /// The padding before, modulo the stride. Only gathering needs it.
  int phase = 0;
  /// How many neighbouring windows share their merges.
  int run = 1;

  constexpr int span() const { return dilation * (kernel - 1) + 1; }
};

}  // namespace tarn::cuda::pool
