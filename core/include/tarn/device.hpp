#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/backend.hpp"

namespace tarn {

class Plan;

struct MemoryUse {
  /// Bytes that tensors hold now.
  int64_t held = 0;
  /// Freed bytes that wait for reuse.
  int64_t cached = 0;
  /// How many blocks were ever handed out, reused ones included.
  int64_t allocations = 0;
};

/// A cheap handle to a backend and a stream, safe to share between threads.
class Device {
 public:
  /// The device "cpu".
  Device();
  /// "cpu", "cuda", "cuda:1", or one backend alone: "simd", "onednn", "reference" or your own.
  /// Throws Unsupported, with the reason, if it is not available.
  explicit Device(std::string_view name);

  /// "cpu" and every registered backend, available or not.
  static std::vector<std::string> names();

  const std::string& name() const;
  std::string description() const;
  /// The backend that owns the memory.
  Backend& backend() const;

  /// The same memory, weights and plans, with work queued on the caller's stream.
  Device on_stream(Stream stream) const;
  Stream stream() const { return stream_; }
  void synchronize() const { backend().synchronize(stream_); }

  /// Throws Unsupported, with each backend's reason, if none accepts `op`. Plans are cached.
  Plan plan(const Op& op) const;
  std::variant<Plan, Declined> try_plan(const Op& op) const;

  /// Once freed, the block is reused on this stream only, so queued work can finish with it.
  std::shared_ptr<void> allocate(int64_t bytes) const;
  MemoryUse memory_use() const;
  /// Gives the freed blocks that wait for reuse back to the backend.
  void empty_cache() const;

  /// Whether `other` is this device on any stream.
  bool shares_memory_with(const Device& other) const { return state_ == other.state_; }
  bool operator==(const Device&) const = default;

  struct State;

 private:
  State* state_;
  Stream stream_ = nullptr;
};

}  // namespace tarn
