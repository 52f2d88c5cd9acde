#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// A library object that destroys itself. Status 0 is success in cuDNN, cuBLAS and the runtime.
template <class T, class Status>
std::shared_ptr<T> create(Status (*make)(T**), Status (*destroy)(T*)) {
  T* object = nullptr;
  if (make(&object) != Status{}) throw_library_error("a CUDA library failed to start");
  return {object, destroy};
}

/// This thread's handle for the current GPU, `index`. The libraries do not let threads share one.
/// Ask within `with_room`: a thread's first call allocates, perhaps during a capture.
/// It passes to a later thread, because destroying it would spoil a capture on any other.
template <class T, class Status>
T* handle_of(int index, Status (*make)(T**), Status (*destroy)(T*)) {
  struct Handles {
    std::mutex mutex;
    std::multimap<int, std::shared_ptr<T>> by_gpu;
  };
  static auto* const all = new Handles;
  thread_local std::map<int, std::shared_ptr<T>> own;
  std::shared_ptr<T>& handle = own[index];
  if (handle != nullptr) return handle.get();

  const std::scoped_lock lock(all->mutex);
  const auto is_free = [&](const auto& item) {
    return item.first == index && item.second.use_count() == 1;
  };
  auto found = std::ranges::find_if(all->by_gpu, is_free);
  if (found == all->by_gpu.end()) found = all->by_gpu.emplace(index, create(make, destroy));
  handle = found->second;
  return handle.get();
}

}  // namespace tarn::cuda
