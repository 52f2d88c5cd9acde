#pragma once

#include <atomic>
#include <memory>
#include <unordered_set>

#include "tarn/tensor.hpp"

namespace tarn {

/// The memory that a tape will read again. It hears of each `copy_from` on the thread that made it.
class KeptMemory {
 public:
  static std::shared_ptr<KeptMemory> make();
  static void note_write(const Tensor& target);

  void add(const Tensor& tensor);
  bool was_overwritten() const { return was_overwritten_; }

 private:
  std::unordered_set<const void*> blocks_;
  std::atomic<bool> was_overwritten_ = false;
};

}  // namespace tarn
