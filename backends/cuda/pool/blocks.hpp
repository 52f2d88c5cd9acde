#pragma once

#include "backends/cuda/pool/shared_memory.hpp"

namespace tarn::cuda::pool {

/// How a block's cells are shared among its threads.
struct Workers {
  Workers(const Design& design, const Box& box);

  /// The tiles along each axis, in the last pass and in any before it.
  Extents tiles{};
  Extents early_tiles{1, 1, 1, 1, 1};
  /// The threads that the busier pass could use, and those that it gets.
  int64_t wanted = 0;
  int64_t threads = 0;
};

/// How a task is cut into blocks, whatever the batch size.
struct Blocks {
  Box box;
  Workers workers;
  SharedMemory shared;

  /// The boxes that cover `planes` planes.
  int64_t boxes(int64_t planes) const {
    return ceil_div(planes, box.step[outer]) * product(box.count);
  }
};

/// Finds the box that moves the fewest bytes within the design's limits, or else the smallest.
Blocks cut_into_blocks(const Task& task, const Design& design);

}  // namespace tarn::cuda::pool
