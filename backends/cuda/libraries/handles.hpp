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

/// 1 or 0, as the libraries take a scaling factor for tensors of that type.
inline const void* factor(DType dtype, bool is_one) {
  static constexpr std::array<float, 2> singles{0, 1};
  static constexpr std::array<double, 2> doubles{0, 1};
  if (dtype == DType::f64) return &doubles.at(is_one ? 1 : 0);
  return &singles.at(is_one ? 1 : 0);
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
