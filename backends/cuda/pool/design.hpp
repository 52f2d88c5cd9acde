#pragma once

#include <string>

#include "backends/cuda/gpu.hpp"
#include "backends/cuda/pool/task.hpp"

namespace tarn::cuda::pool {

/// docs/cuda.md describes each.
enum class Method : std::uint8_t { tile, separable, loop, gather, walk, spread };

/// How a task is shared among threads.
struct Design {
  Method method = Method::loop;

  /// A thread works on `lanes` neighbouring channels at once, or on one cell of so many planes.
  int64_t lanes = 1;
  bool lanes_are_planes = false;
  /// Whether maxima of 16-bit lanes are taken two at a time.
  bool paired = false;
  /// The target cells that it produces at a time, along the pooled axes.
  Extents tile{1, 1, 1, 1, 1};
  /// How many neighbouring windows share their merges. Tiles start at multiples of it.
  Extents run{1, 1, 1, 1, 1};
  /// The axes that the first of two passes pools.
  std::array<bool, axis_count> is_early{};
  /// For `loop`: the threads that share a window, and the axis along which blocks may share one.
  Extents team{1, 1, 1, 1, 1};
  int split_axis = outer;

  bool planes_first = false;
  bool pads_lanes = false;
  int64_t congruence = 128;
  int64_t fill = 4;
  bool stages_sources = false;
  bool stages_targets = false;
  /// Whether staging uses Hopper's copy engine.
  bool bulk = false;

  /// What a block should not exceed, unless a single tile does.
  int64_t shared_bytes = 0;
  int64_t threads = 256;
  /// A block takes all channels, or this many bytes of them times a power of two.
  int64_t slice_bytes = 128;

  bool two_passes() const { return is_early[depth] || is_early[height] || is_early[width]; }
  bool slides() const { return method == Method::tile || method == Method::separable; }
  bool gathers() const { return method == Method::gather || method == Method::walk; }
  bool unrolls_windows() const { return method != Method::loop && method != Method::spread; }
  int lane_axis() const { return lanes_are_planes ? outer : channel; }
  int64_t team_size() const { return team[depth] * team[height] * team[width]; }

  /// Such as "tile_staged" or "tile_backward".
  std::string name(const Task& task) const;
};

/// The design that serves this layer at any image size. It always fits the GPU.
Design choose(const Task& task, const Gpu& gpu);

/// The same with tiles that suit this very size. Its results have the same bits.
Design fitted(const Design& general, const Task& task, const Gpu& gpu);

}  // namespace tarn::cuda::pool
