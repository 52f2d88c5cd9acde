#pragma once

#include <string>

#include "backends/cuda/gpu.hpp"
#include "backends/cuda/pool/task.hpp"

namespace tarn::cuda::pool {

inline constexpr int64_t kib = 1024;
inline constexpr int64_t warp = 32;

/// docs/contributing/cuda.md describes each.
enum class Method : std::uint8_t { tile, separable, loop, gather, walk, spread, scatter };

/// How a task is shared among threads.
struct Design {
  // These decide the order of a sum, and so the bits of a result.
  Method method = Method::loop;
  /// The axes that the first of two passes pools.
  std::array<bool, axis_count> is_early{};
  /// How many neighbouring windows share their merges. Tiles start at multiples of it.
  Extents run{1, 1, 1, 1, 1};
  /// For `loop`: the threads that share a window, and the axis along which blocks may share one.
  Extents team{1, 1, 1, 1, 1};
  int split_axis = outer;

  /// The target cells that a thread produces at a time.
  Extents tile{1, 1, 1, 1, 1};
  /// It works on `lanes` neighbouring channels at once, or on one cell of so many planes.
  int64_t lanes = 1;
  bool lanes_are_planes = false;
  /// Whether maxima of 16-bit lanes are taken two at a time.
  bool paired = false;
  /// Whether neighbouring threads take the same tile of neighbouring planes.
  bool planes_first = false;

  /// What passes through shared memory, and whether Hopper's copy engine moves it.
  bool stages_sources = false;
  bool stages_targets = false;
  bool bulk = false;

  /// What a block should not exceed, unless a single tile does.
  int64_t threads = 256;
  int64_t shared_bytes = 0;
  /// For each thread. Left to itself, the compiler may take so many that few blocks run at a time.
  int64_t registers = 128;
  /// A block takes all channels, or this many bytes of them times a power of two.
  int64_t slice_bytes = 128;

  bool slides() const { return method == Method::tile || method == Method::separable; }
  bool gathers() const { return method == Method::gather || method == Method::walk; }
  bool scatters() const { return method == Method::scatter; }
  bool unrolls_windows() const { return slides() || gathers(); }
  bool two_passes() const { return method == Method::separable || method == Method::walk; }
  bool walks_along(int axis) const { return method == Method::walk && is_early[axis]; }
  bool is_staged() const { return stages_sources || stages_targets; }
  int lane_axis() const { return lanes_are_planes ? outer : channel; }
  int64_t team_size() const { return team[depth] * team[height] * team[width]; }

  /// Tiles are multiples of this.
  int64_t tile_step(const Task& task, int axis) const {
    return gathers() && !is_early[axis] ? task.axes[axis].stride : run[axis];
  }

  /// Such as "tile_staged" or "tile_backward".
  std::string name(const Task& task) const;
};

/// The design for a task. It always fits the GPU.
Design choose(const Task& task, const Gpu& gpu);

/// The last step of `choose`: sets the tile and the team.
void share_among_threads(Design& design, const Task& task);

/// The design for a kernel that takes the image size as an argument, and for one that has it as a
/// constant, which also heeds TARN_CUDA_TUNE. Their results have the same bits.
Design for_any_size(Design design, const Task& task);
Design fitted(const Design& general, const Task& task, const Gpu& gpu);

/// The last step of `fitted`.
Design tuned(Design design, const Task& task, const Gpu& gpu);

/// Whether it fits the GPU, and is small enough to compile quickly.
bool is_viable(const Design& design, const Task& task, const Gpu& gpu);

}  // namespace tarn::cuda::pool
