#pragma once

// Max pooling backward adds each gradient to its winner, which costs the same for any window.
// A tile of dx belongs to one thread, which visits the windows that reach it in a fixed order.

#include "backends/simd/kernels.hpp"
#include "backends/simd/threads.hpp"
#include "backends/simd/winners.hpp"

namespace tarn::simd {

/// A window's first cell in its plane, and its taps along each axis.
struct WindowExtent {
  int64_t first;
  std::array<int64_t, 3> taps;
};

struct Scatter {
  Scatter(const PoolBackward& op, Targets targets);

  void run(const Buffers& buffers) const;

  Pool pool;
  double factor;
  const Moves* moves;
  WinnerCode code{pool};
  int64_t outer = pool.outer();
  int64_t inner = pool.inner();
  int64_t cells = pool.pooling.input_cells();

  DType sum_dtype = DType::f32;
  /// Whether gradients are summed in dx itself, or else in scratch.
  bool in_place = false;
  /// A tile is some planes, a run of cells in each, and some channels of each cell.
  int64_t tile_planes = 1;
  int64_t tile_cells = cells;
  int64_t tile_channels = inner;
  // Distances count elements of the array of sums.
  /// The distance from one cell to the next.
  int64_t pitch = inner;
  /// For each saved byte, the distance from a window's first cell to the winner.
  std::array<int64_t, 256> distances{};

  /// How many windows are worked out at a time.
  int64_t batch_windows = 1;
  /// With an origin for each channel, a batch is one flat run.
  int64_t origins_per_window = 1;

  /// Places in a thread's scratch, which starts with any sums.
  int64_t origins_at = 0;
  int64_t extents_at = 0;
  int64_t gradients_at = 0;
  Team team;

 private:
  void choose_tile();
  int64_t lay_out_scratch();
};

}  // namespace tarn::simd
