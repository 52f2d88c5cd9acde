#pragma once

#include <map>
#include <memory>

#include "tarn/error.hpp"

namespace tarn::cuda {

/// A library object that destroys itself. Status 0 is success in cuDNN, cuBLAS and the runtime.
template <class T, class Status>
std::shared_ptr<T> create(Status (*make)(T**), Status (*destroy)(T*)) {
  T* object = nullptr;
  if (make(&object) != Status{})
    throw Error("a CUDA library failed to start; the GPU may be out of memory");
  return {object, destroy};
}

/// This thread's handle for the current GPU, `index`. The libraries do not let threads share one.
template <class T, class Status>
T* handle_of(int index, Status (*make)(T**), Status (*destroy)(T*)) {
  thread_local std::map<int, std::shared_ptr<T>> handles;
  std::shared_ptr<T>& handle = handles[index];
  if (handle == nullptr) handle = create(make, destroy);
  return handle.get();
}

}  // namespace tarn::cuda
