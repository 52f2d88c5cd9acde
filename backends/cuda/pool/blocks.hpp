#pragma once

#include "backends/cuda/pool/design.hpp"

namespace tarn::cuda::pool {

/// How a task is cut into blocks, whatever the batch size.
struct Blocks {
  Geometry geometry;
  int64_t shared_bytes = 0;
  /// The tiles of the last pass in one block.
  int64_t tiles = 0;
  /// The contiguous runs that one block stages.
  int64_t runs = 0;
  /// The most cells of the split axis that fit one block.
  int64_t part_length = 0;

  /// The boxes that cover `planes` planes.
  int64_t boxes(int64_t planes) const;
};

/// Finds the box that moves the fewest bytes within the design's limits, or else the smallest.
Blocks cut_into_blocks(const Task& task, const Design& design);

/// The size of what a thread keeps for one cell between passes, or hands to its team.
int64_t middle_bytes(const Task& task, const Design& design);

/// The most input cells from the first to the last of a window.
inline int64_t reach(const Axis& axis) { return std::min(axis.span(), axis.input); }

}  // namespace tarn::cuda::pool
