#pragma once

// What the choice of a kernel and of its tile both ask about a task.

#include <bit>
#include <numeric>

#include "backends/cuda/pool/task.hpp"

namespace tarn::cuda::pool {

/// The sum of a longer window would stray too far.
inline constexpr int64_t most_taps_in_long_window = 4096;

inline int64_t power_of_two_in(int64_t number) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(number, 1))));
}

/// Whether the middle of a window is a loop, which a run of neighbours shares.
inline bool is_long(const Axis& axis) {
  return axis.kernel > most_unrolled_taps && axis.kernel <= most_taps_in_long_window &&
         axis.stride <= 4 && axis.dilation == 1 && !axis.adaptive && overlap(axis) >= 8;
}

/// Whether van Herk's method applies and pays.
inline bool is_wide(const Axis& axis) {
  return is_long(axis) ||
         (axis.kernel >= 5 && axis.stride == 1 && axis.dilation == 1 && !axis.adaptive);
}

inline bool is_dilated(const Axis& axis) { return axis.dilation > 1; }

inline int outermost_pooled(const Task& task) {
  return task.axes[depth].kernel > 1 ? depth : task.axes[height].kernel > 1 ? height : width;
}

/// The channels that one load can take.
inline int64_t vector_lanes(const Task& task) {
  return std::gcd(task.inner(), chunk_bytes / size_of(task.dtype));
}

inline bool has_vectors(const Task& task) {
  return vector_lanes(task) > 1 && vector_lanes(task) * size_of(task.dtype) >= 8;
}

inline bool is_strided(const Task& task) { return task.product(&Axis::stride) > 1; }

}  // namespace tarn::cuda::pool
