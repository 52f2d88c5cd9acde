#pragma once

#include "backends/simd/moves.hpp"
#include "tarn/ops.hpp"

namespace tarn::simd {

/// A number for each dimension of `[outer][depth][height][width][inner]`.
using Extents = std::array<int64_t, 5>;
inline constexpr int outer_dim = 0;
inline constexpr int width_dim = 3;
inline constexpr int inner_dim = 4;

inline int64_t product(std::span<const int64_t> extents) {
  int64_t all = 1;
  for (const int64_t extent : extents) all *= extent;
  return all;
}

/// What to compute.
struct Task {
  /// One for each dimension; the outer and the inner one change nothing.
  std::array<Line, 5> lines;
  Merge merge = Merge::sum;
  /// For argmax: what a tap along each dimension adds to a position.
  Extents weights{};
  /// Whether the source has positions already.
  bool ranked = false;
  /// For argmax: if not zero, positions become indices into a plane with these pitches.
  Extents index_pitches{};
  /// The part of an average's divisor that is the same for every window.
  double divisor = 1;
  double factor = 0;
  /// For cells that cannot be merged as they are. Only a job has these.
  Conversion entry{};
  Conversion exit{};

  Extents sources() const;
  Extents targets() const;
  /// The most that a window has.
  double taps() const;
};

Task task_for(const Pool& given, Line::Flow flow);

}  // namespace tarn::simd
