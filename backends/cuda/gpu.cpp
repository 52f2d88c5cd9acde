#include "backends/cuda/gpu.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <mutex>

#include "tarn/device.hpp"

namespace tarn::cuda {
namespace {

constexpr int oldest_architecture = 75;

int count_gpus() {
  // Without a driver, this says so before the runtime is looked for.
  find_symbol(driver, "cuInit");
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    throw Unsupported(cudaGetErrorString(status));
  }
  return count;
}

CUcontext primary_context(int index) {
  static std::mutex mutex;
  static auto* const contexts = new std::map<int, CUcontext>;
  const std::scoped_lock lock(mutex);
  CUcontext& context = (*contexts)[index];
  if (context != nullptr) return context;
  if (const CUresult status = cuDevicePrimaryCtxRetain(&context, index); status != CUDA_SUCCESS) {
    const char* reason = "unknown error";
    cuGetErrorString(status, &reason);
    throw Unsupported(fmt::format("cannot open GPU {}: {}", index, reason));
  }
  return context;
}

int newest_allowed_architecture() {
  const char* text = std::getenv("TARN_CUDA_ARCH");
  if (text == nullptr) return std::numeric_limits<int>::max();
  const char* end = text + std::strlen(text);
  int architecture = 0;
  if (std::from_chars(text, end, architecture).ptr != end || architecture < oldest_architecture) {
    throw InvalidArgument(fmt::format(
        R"(TARN_CUDA_ARCH is "{}"; write a compute capability from 75 up, such as 80)", text));
  }
  return architecture;
}

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const auto message = fmt::format("CUDA failed to {}: {}", action, cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw Error(message);
}

Gpu Gpu::find(int index) {
  if (const int count = count_gpus(); index >= count) {
    throw Unsupported(fmt::format("there is no GPU {}; this machine has {}", index, count));
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  const int architecture = 10 * properties.major + properties.minor;
  if (architecture < oldest_architecture) {
    throw Unsupported(fmt::format("{} has compute capability {}.{}, but Tarn needs 7.5 or later",
                                  properties.name, properties.major, properties.minor));
  }
  const int allowed = std::min(architecture, newest_allowed_architecture());
  return {.index = index,
          .architecture = allowed,
          .held_back = allowed < architecture,
          .multiprocessors = properties.multiProcessorCount,
          .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
          .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
          .name = properties.name};
}

// Going back with cudaSetDevice would open GPU 0 for a thread that has never used it, so this
// switches the driver's contexts, which the runtime follows.
CurrentGpu::CurrentGpu(int index) {
  CUcontext previous = nullptr;
  cuCtxGetCurrent(&previous);
  CUdevice current = 0;
  if (previous != nullptr && cuCtxGetDevice(&current) == CUDA_SUCCESS && current == index) return;
  if (cuCtxSetCurrent(primary_context(index)) != CUDA_SUCCESS)
    throw Error("CUDA failed to select the GPU; it cannot be used in a forked child, or at exit");
  // To the runtime, no context means GPU 0 anyway.
  if (previous != nullptr || index != 0) previous_ = previous;
}

CurrentGpu::~CurrentGpu() {
  if (previous_) cuCtxSetCurrent(*previous_);
}

void empty_cache(int index) { Device(fmt::format("cuda:{}", index)).empty_cache(); }

void throw_library_error(const std::string& message, bool out_of_memory) {
  constexpr std::size_t little_memory = std::size_t{256} << 20;
  cudaGetLastError();
  std::size_t free = 0;
  std::size_t total = 0;
  if (out_of_memory || (cudaMemGetInfo(&free, &total) == cudaSuccess && free < little_memory))
    throw OutOfMemory("out of device memory: " + message);
  throw Error(message);
}

}  // namespace tarn::cuda
