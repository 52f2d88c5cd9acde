#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <string_view>

#include "tarn/backend.hpp"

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

/// Makes a GPU the thread's current one for a scope.
class CurrentGpu {
 public:
  explicit CurrentGpu(int index);
  ~CurrentGpu();
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;

 private:
  int index_;
  int previous_ = 0;
};

}  // namespace tarn::cuda
