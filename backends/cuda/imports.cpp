#include "backends/cuda/imports.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "backends/builtin.hpp"
#include "tarn/error.hpp"

namespace tarn::cuda {
namespace {

void* open_in(std::string_view folder, std::string_view file) {
  return dlopen(fmt::format("{}/{}", folder, file).c_str(), RTLD_LAZY);
}

}  // namespace

void* open_library(const Library& library) {
  const std::string file = fmt::format("lib{}.so.{}", library.name, library.version);
  // A copy that the process has already comes first, since two would clash.
  if (void* handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return handle;
  for (const std::string& folder : library_folders) {
    if (void* handle = open_in(folder, file)) return handle;
  }
  if (void* handle = dlopen(file.c_str(), RTLD_LAZY)) return handle;
  const std::string reason = dlerror();
  // Where the toolkit was when Tarn was built.
  for (const char* folder : {TARN_CUDA_FOLDER, TARN_CUDNN_FOLDER}) {
    if (void* handle = open_in(folder, file)) return handle;
  }
  throw Unsupported(&library == &driver ? fmt::format("no NVIDIA driver is installed ({})", reason)
                                        : fmt::format("{} cannot be loaded ({})", file, reason));
}

void* find_symbol(const Library& library, const char* symbol) {
  if (void* address = dlsym(open_library(library), symbol)) return address;
  throw Unsupported(fmt::format("lib{} is too old: it has no {}", library.name, symbol));
}

}  // namespace tarn::cuda
