#pragma once

#include <list>

#include "core/src/threads.hpp"
#include "tarn/device.hpp"

namespace tarn {

/// Keeps freed blocks, so that a steady-state call pays no page faults and no cudaMalloc.
class MemoryPool {
 public:
  explicit MemoryPool(Backend& backend) : backend_(backend) {}

  std::shared_ptr<void> allocate(int64_t bytes, Stream stream);
  MemoryUse use() const;
  void empty_cache();

 private:
  struct Block {
    void* memory;
    int64_t bytes;
    Stream stream;
  };

  void* take_cached(int64_t bytes, Stream stream);
  void give_back(const Block& block);
  /// Releases the oldest blocks. The caller holds the lock.
  void shrink_to(int64_t bytes);

  Backend& backend_;
  mutable ForkSafe<> mutex_;
  /// Newest first: those are the likeliest to be in a processor cache.
  std::list<Block> cached_;
  MemoryUse use_;
};

}  // namespace tarn
