#include "core/src/memory_pool.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "tarn/error.hpp"

namespace tarn {
namespace {

/// Bounds the search for a block.
constexpr std::size_t most_cached_blocks = 4096;

/// Eight sizes per power of two, so that nearly equal requests share blocks. An eighth of a whole
/// model's arena would be too much to waste.
int64_t size_class(int64_t bytes) {
  const auto eighth = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8);
  const int64_t step = std::clamp(eighth, scratch_alignment, int64_t{8} << 20);
  return checked_mul(ceil_div(bytes, step), step);
}

}  // namespace

std::shared_ptr<void> MemoryPool::allocate(int64_t bytes, Stream stream) {
  if (bytes == 0) return {};
  int64_t size = size_class(bytes);
  const Block block = [&] {
    const std::scoped_lock lock(mutex_);
    void* memory = take_cached(size, stream);
    if (memory == nullptr) memory = backend_.allocate(size);
    if (memory == nullptr) {
      shrink_to(0);
      size = round_up(bytes, scratch_alignment);
      memory = backend_.allocate(size);
    }
    if (memory == nullptr) {
      throw OutOfMemory(
          fmt::format("out of {} memory: {} bytes are needed, and tensors hold {} already",
                      backend_.is_host() ? "host" : "device", bytes, use_.held));
    }
    use_.held += size;
    ++use_.allocations;
    return Block{memory, size, stream};
  }();
  std::shared_ptr<void> owner(block.memory, [this, block](void*) { give_back(block); });
  if (stream != nullptr) backend_.lend_to_recording(owner, stream);
  return owner;
}

MemoryUse MemoryPool::use() const {
  const std::scoped_lock lock(mutex_);
  return use_;
}

void MemoryPool::empty_cache() {
  const std::scoped_lock lock(mutex_);
  shrink_to(0);
}

void* MemoryPool::take_cached(int64_t bytes, Stream stream) {
  const auto found = std::ranges::find_if(
      cached_, [&](const Block& block) { return block.bytes == bytes && block.stream == stream; });
  if (found == cached_.end()) return nullptr;
  void* memory = found->memory;
  use_.cached -= bytes;
  cached_.erase(found);
  return memory;
}

void MemoryPool::give_back(const Block& block) {
  const std::scoped_lock lock(mutex_);
  use_.held -= block.bytes;
  if (block.bytes > backend_.reuse_limit()) return backend_.release(block.memory);
  use_.cached += block.bytes;
  cached_.push_front(block);
  shrink_to(backend_.reuse_limit());
}

void MemoryPool::shrink_to(int64_t bytes) {
  while (use_.cached > bytes || cached_.size() > most_cached_blocks) {
    backend_.release(cached_.back().memory);
    use_.cached -= cached_.back().bytes;
    cached_.pop_back();
  }
}

}  // namespace tarn
