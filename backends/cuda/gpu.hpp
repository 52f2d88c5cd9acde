#pragma once

#include <string>
#include <string_view>

#include "backends/cuda/imports.hpp"
#include "tarn/backend.hpp"
#include "tarn/error.hpp"

namespace tarn::cuda {

/// Unless `status` is success, clears the error and throws OutOfMemory or Error.
/// `action` completes "CUDA failed to ...".
void check(cudaError_t status, std::string_view action);

inline cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream); }

/// What kernels are chosen and compiled for. Tests describe cards that are not there.
struct Gpu {
  int index = 0;
  /// 90 for compute capability 9.0.
  int architecture = 75;
  /// Whether the card is newer than that, and was told to do without its newer instructions.
  bool held_back = false;
  int multiprocessors = 1;
  /// The most that one block may ask for.
  int shared_bytes = 0;
  int64_t memory_bytes = 0;
  std::string name{};

  /// Throws Unsupported, with the reason, if there is no such GPU or it is too old.
  static Gpu find(int index);
};

/// Makes a GPU the thread's current one for a scope, and opens no other.
class CurrentGpu {
 public:
  explicit CurrentGpu(int index);
  ~CurrentGpu();
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;

 private:
  /// Empty if there is nothing to put back.
  std::optional<CUcontext> previous_;
};

/// For a scope, lets this thread allocate and free while any thread captures a graph.
class DespiteCapture {
 public:
  DespiteCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~DespiteCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  DespiteCapture(const DespiteCapture&) = delete;
  DespiteCapture& operator=(const DespiteCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Gives the memory that tensors have freed back to the GPU.
void empty_cache(int index);

/// Runs, on that GPU, work in which CUDA or a library of its may allocate. If memory runs out, it
/// runs once more with our cache emptied.
auto with_room(int index, const auto& work) {
  const CurrentGpu current(index);
  const DespiteCapture allowed;
  try {
    return work();
  } catch (const OutOfMemory&) {
    empty_cache(index);
    return work();
  }
}

/// For a failure of cuDNN or cuBLAS. They report a full GPU with all sorts of codes, so this also
/// throws OutOfMemory if little is free.
[[noreturn]] void throw_library_error(const std::string& message, bool out_of_memory = false);

}  // namespace tarn::cuda
