#pragma once

// Compiles the embedded .cuh files with NVRTC. Nothing here needs a GPU or a driver.

#include <cstdint>
#include <string>

namespace tarn::cuda {

/// One kernel. It is C++20 without standard headers, in which every function is device code.
struct Source {
  /// The bare name of a .cuh file under backends/cuda.
  std::string file;
  /// A `__global__` function in it, with any template arguments: "copy<f32, f16>".
  /// `to_string(DType)` spells the element types of elements.cuh.
  std::string kernel;
  /// Code that goes between elements.cuh and the file, such as the constants that it expects.
  std::string prelude{};

  auto operator<=>(const Source&) const = default;
};

struct Binary {
  /// Machine code, or PTX if it must be portable or the GPU is newer than the compiler.
  std::string image;
  std::string symbol;
};

/// `architecture` is 90 for compute capability 9.0. A `portable` binary also runs on newer GPUs.
/// Threads may compile side by side.
Binary compile(const Source& source, int architecture, bool portable = false);

/// Likewise, unless the disk cache has it.
Binary compile_once(const Source& source, int architecture, bool portable);

/// How often this process has called `compile`.
std::int64_t compilations();

}  // namespace tarn::cuda
