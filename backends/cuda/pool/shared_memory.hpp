#pragma once

#include <span>

#include "backends/cuda/pool/box.hpp"

namespace tarn::cuda::pool {

/// The size of what a block keeps for one cell between passes, or a thread hands to its team.
int64_t middle_bytes(const Task& task, const Design& design);

/// Where a block keeps things in shared memory.
struct SharedMemory {
  struct Buffer {
    int64_t offset = 0;
    Extents pitch{};
  };

  SharedMemory(const Task& task, const Design& design, std::span<const Operand> operands,
               const Box& box, int64_t threads);

  std::array<Buffer, buffer_count> buffers{};
  /// A staged cell has its global address modulo this many bytes.
  int64_t congruence = chunk_bytes;
  int64_t bytes = 0;
};

}  // namespace tarn::cuda::pool
