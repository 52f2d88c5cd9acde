#include "backends/cuda/gpu.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "tarn/error.hpp"

namespace tarn::cuda {
namespace {

constexpr int oldest_architecture = 75;

int count_gpus() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    throw Unsupported("no NVIDIA driver is installed");
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    throw Unsupported(cudaGetErrorString(status));
  }
  return count;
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

CurrentGpu::CurrentGpu(int index) : index_(index) {
  check(cudaGetDevice(&previous_), "find the current GPU");
  if (previous_ != index_) check(cudaSetDevice(index_), "select the GPU");
}

CurrentGpu::~CurrentGpu() {
  if (previous_ != index_ && cudaSetDevice(previous_) != cudaSuccess) cudaGetLastError();
}

}  // namespace tarn::cuda
