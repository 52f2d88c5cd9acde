#pragma once

#include <numeric>
#include <vector>

#include "backends/cuda/pool/design.hpp"

namespace tarn::cuda::pool {

inline int64_t product(const Extents& extents, int64_t begin = outer, int64_t end = axis_count) {
  return std::reduce(extents.begin() + begin, extents.begin() + end, int64_t{1}, std::multiplies());
}

/// The most input cells from the first to the last of a window.
inline int64_t reach(const Axis& axis) { return std::min(axis.span(), axis.input); }

/// The cells that one block works on.
struct Box {
  /// `size` counts targets, but along the design's split axis it counts sources.
  Box(const Task& task, const Design& design, const Extents& size);

  /// The targets from one box to the next, and how many boxes cover a plane.
  Extents step;
  Extents count{1, 1, 1, 1, 1};
  /// The most cells that it writes, that it reads, and that an early pass goes through.
  Extents targets;
  Extents sources;
  Extents middle{};
  /// How many blocks it takes to read one window.
  int64_t parts = 1;
  /// It holds all of each axis after this one, so from here on it is contiguous.
  int run_axis = outer;
};

/// A tensor that a kernel reads or writes.
struct Operand {
  int buffer;
  int64_t element_bytes;
  bool holds_sources;
  bool is_staged;

  const Extents& extents(const Box& box) const { return holds_sources ? box.sources : box.targets; }
  /// Its part of a box is so many contiguous runs of so many bytes.
  int64_t runs(const Box& box) const { return product(extents(box), outer, box.run_axis); }
  int64_t run_bytes(const Box& box) const {
    return product(extents(box), box.run_axis) * element_bytes;
  }
};

/// In the order in which a block needs them.
std::vector<Operand> operands_of(const Task& task, const Design& design);

}  // namespace tarn::cuda::pool
