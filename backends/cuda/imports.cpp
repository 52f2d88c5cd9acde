#include "backends/cuda/imports.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "tarn/error.hpp"

namespace tarn::cuda {

void* open_library(const Library& library) {
  const std::string file = fmt::format("lib{}.so.{}", library.name, library.version);
  std::string reason;
  // Wherever the system looks, and then where the toolkit was when Tarn was built.
  for (const char* folder : {"", TARN_CUDA_FOLDER "/", TARN_CUDNN_FOLDER "/"}) {
    if (void* handle = dlopen((folder + file).c_str(), RTLD_LAZY)) return handle;
    if (reason.empty()) reason = dlerror();
  }
  throw Unsupported(&library == &driver ? fmt::format("no NVIDIA driver is installed ({})", reason)
                                        : fmt::format("{} cannot be loaded ({})", file, reason));
}

void* find_symbol(const Library& library, const char* symbol) {
  if (void* address = dlsym(open_library(library), symbol)) return address;
  throw Unsupported(fmt::format("lib{} is too old: it has no {}", library.name, symbol));
}

}  // namespace tarn::cuda
