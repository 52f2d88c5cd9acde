#pragma once

#include "backends/cuda/pool/box.hpp"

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

}  // namespace tarn::cuda::pool
