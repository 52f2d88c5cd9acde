#pragma once

// Kernels that move cells and merge none. They are compiled once for each instruction set.

#include "backends/simd/kernels.hpp"

namespace tarn::simd {

/// What happens to each cell on its way into a job or out of it.
struct Conversion {
  enum Kind : std::uint8_t {
    none,
    /// Only the type changes. Integers saturate.
    retype,
    /// A mean of integers is rounded, with the help of `grid_of_means`.
    round,
    /// Lp pooling sums `|x|^p`, and takes the root of that.
    power,
    root,
    /// Its gradient sums `dy / norm^(p - 1)`, which comes from the sum of powers and from dy, and
    /// multiplies that by `sign(x) |x|^(p - 1)`.
    weight,
    slope,
  };

  Kind kind = none;
  /// The grid, or `p`.
  double setting = 0;
};

struct Moves {
  /// Element `(r, c)` goes from `r * rows.from + c` to `c * columns.to + r`.
  void (*transpose)(Array from, Array to, Loop rows, Loop columns, Lookahead&);
  /// to = factor * to + from; with `factor` 0, `to` is not read.
  void (*blend)(Array from, Array to, int64_t count, double factor);
  /// Likewise after a conversion, for which `other` has dy or x. Returns false if a sum of powers
  /// was too large or too small to be trusted.
  bool (*convert)(Conversion, Array from, Array other, Array to, int64_t count, double factor);
};

}  // namespace tarn::simd
