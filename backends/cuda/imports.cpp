#include "backends/cuda/imports.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "tarn/error.hpp"

namespace tarn::cuda {

void* find_symbol(const Library& library, const char* symbol) {
  const std::string file = fmt::format("lib{}.so.{}", library.name, library.version);
  std::string reason;
  // Wherever the system looks, and then where the toolkit was when Tarn was built.
  for (const char* folder : {"", TARN_CUDA_FOLDER "/", TARN_CUDNN_FOLDER "/"}) {
    void* handle = dlopen((folder + file).c_str(), RTLD_LAZY);
    if (void* address = handle != nullptr ? dlsym(handle, symbol) : nullptr) return address;
    if (reason.empty()) reason = dlerror();
  }
  throw Unsupported(&library == &driver ? fmt::format("no NVIDIA driver is installed ({})", reason)
                                        : fmt::format("{} cannot be loaded ({})", file, reason));
}

}  // namespace tarn::cuda
