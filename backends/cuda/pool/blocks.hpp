#pragma once

#include "backends/cuda/pool/shared_memory.hpp"
#include "backends/cuda/pool/workers.hpp"

namespace tarn::cuda::pool {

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
