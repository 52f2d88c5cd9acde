#include "backends/cuda/function.hpp"

#include <map>
#include <mutex>
#include <tuple>

namespace tarn::cuda {
namespace {

cudaKernel_t load(const Gpu& gpu, const Binary& binary) {
  cudaLibrary_t library = nullptr;
  check(
      cudaLibraryLoadData(&library, binary.image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      "load a kernel");
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, binary.symbol.c_str()), "find a kernel");
  // Asking also moves the code to the GPU now, rather than in the first launch.
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.shared_bytes - static_cast<int>(attributes.sharedSizeBytes)),
        "grant a kernel shared memory");
  return kernel;
}

class KernelCache {
 public:
  cudaKernel_t get(const Gpu& gpu, const Source& source) {
    Entry& entry = find({gpu.index, gpu.architecture, source});
    // Only threads that want this very kernel wait for it.
    const std::scoped_lock lock(entry.mutex);
    if (entry.kernel != nullptr) return entry.kernel;
    const Binary binary = compile_once(source, gpu.architecture, gpu.held_back);
    entry.kernel = with_room(gpu.index, [&] { return load(gpu, binary); });
    return entry.kernel;
  }

 private:
  using Key = std::tuple<int, int, Source>;
  struct Entry {
    std::mutex mutex;
    cudaKernel_t kernel = nullptr;
  };

  Entry& find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    return entries_[key];
  }

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

/// Never destroyed, like the devices that use it.
KernelCache& cache() {
  static auto* const kernels = new KernelCache;
  return *kernels;
}

}  // namespace

Function::Function(const Gpu& gpu, const Source& source)
    : gpu_(gpu.index), kernel_(cache().get(gpu, source)) {}

void Function::launch_with(const Grid& grid, Stream stream, const void** arguments) const {
  const CurrentGpu current(gpu_);
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                            .pad = {},
                            .val = {.programmaticStreamSerializationAllowed = 1}};
  const cudaLaunchConfig_t launch{dim3(static_cast<unsigned>(grid.blocks)),
                                  dim3(grid.threads),
                                  static_cast<std::size_t>(grid.shared_bytes),
                                  native(stream),
                                  &early,
                                  grid.starts_early ? 1U : 0U};
  check(cudaLaunchKernelExC(&launch, kernel_, const_cast<void**>(arguments)), "launch a kernel");
}

}  // namespace tarn::cuda
