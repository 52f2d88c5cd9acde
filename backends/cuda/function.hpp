#pragma once

#include <array>
#include <mutex>

#include "backends/cuda/compiler.hpp"
#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// The one-dimensional shape of a launch.
struct Grid {
  static constexpr int64_t most_blocks = (int64_t{1} << 31) - 1;

  int64_t blocks = 1;
  int threads = 256;
  int shared_bytes = 0;
  /// Lets it start while the kernel before is ending. It must then wait for that itself.
  bool starts_early = false;

  /// For a kernel that walks over `items` with `for_each_item` of elements.cuh.
  static Grid over(int64_t items, int threads = 256) {
    return {std::min(ceil_div(items, threads), int64_t{1} << 20), threads};
  }
};

/// A kernel on one GPU, ready to launch. It is cheap to copy, and stays loaded for good.
class Function {
 public:
  /// Compiles `source`, unless this process or the disk cache has it for this GPU.
  Function(const Gpu& gpu, const Source& source);

  /// The arguments must have the very sizes of the kernel's parameters. Allocates nothing.
  template <class... Arguments>
  void launch(const Grid& grid, Stream stream, const Arguments&... arguments) const {
    std::array<const void*, sizeof...(Arguments)> addresses{
        static_cast<const void*>(&arguments)...};
    launch_with(grid, stream, addresses.data());
  }

 private:
  void launch_with(const Grid& grid, Stream stream, const void** arguments) const;

  int gpu_;
  cudaKernel_t kernel_;
};

/// One that is compiled when it is first needed, so that a model's can be compiled side by side.
class LazyFunction {
 public:
  LazyFunction() = default;
  LazyFunction(const Gpu& gpu, Source source) : state_(new State{gpu, std::move(source)}) {}

  const Function& get() const {
    const std::scoped_lock lock(state_->mutex);
    std::optional<Function>& function = state_->function;
    if (!function) return function.emplace(state_->gpu, state_->source);
    return *function;
  }

 private:
  struct State {
    Gpu gpu;
    Source source;
    std::mutex mutex{};
    std::optional<Function> function{};
  };

  std::shared_ptr<State> state_;
};

}  // namespace tarn::cuda
