#pragma once

// What the host tells a pooling kernel. Both sides include this file.

namespace tarn::cuda::pool {

#ifndef __CUDACC_RTC__
/// A position within one image. The host narrows it for kernels that can work in 32 bits.
using Index = long;
#endif

/// Every tensor has these five axes. The first has windows of one cell, and mostly the last too.
inline constexpr int outer = 0, depth = 1, height = 2, width = 3, channel = 4, axis_count = 5;

/// What a block may keep in shared memory. Forward, the source is x and the target y; backward,
/// they are dy and dx. `old` is dx before the call, and `middle` lies between two passes.
inline constexpr int source_buffer = 0, target_buffer = 1, winners_buffer = 2, old_buffer = 3,
                     middle_buffer = 4, buffer_count = 5;

/// Shared memory is filled and emptied in aligned chunks of this size.
inline constexpr int chunk_bytes = 16;

/// The cells of a row that a thread of the design "loop" reads at a time.
inline constexpr int loop_batch = 8;

/// The gradients that a thread of the design "scatter" keeps in registers.
inline constexpr int held_shares = 16;

/// A number with the means to divide by it in a multiplication and a shift.
struct Divisor {
  Index value = 1;
  Index multiplier = 0;
  Index shift = 0;
};

/// The multiplier serves numbers below 2^31.
constexpr Divisor make_divisor(Index value) {
  if (value == 1 || value > 0x7fffffff) return {value};
  int bits = 1;
  while ((1L << bits) < value) ++bits;
  return {value, static_cast<Index>(((1UL << (31 + bits)) + value - 1) / value), bits - 1};
}

/// All about one axis. The default is an axis of one cell.
struct AxisGeometry {
  Divisor input{}, output{}, stride{}, dilation{};
  Index kernel = 1;
  Index before = 0;
  Index adaptive = 0;
  /// The cells, padding included, that count towards an average's divisor.
  Index counted_begin = 0, counted_end = 1;

  /// The target cells of one block, and how many blocks lie along the axis.
  Index box = 1;
  Divisor boxes{};
  /// The tiles of a box, in the last pass and in the one before it.
  Divisor tiles{}, early_tiles{};
  /// The threads that share a window.
  Divisor team{};

  /// The most contiguous runs that a box of sources or of targets has along the axis.
  Divisor source_runs{}, target_runs{};
  /// In cells, but in bytes for the middle buffer of the design "separable".
  Index pitch[buffer_count]{};
};

/// Nothing but `Index` words, and nothing that depends on the batch size. It is an argument of the
/// kernel, or a constant in its source.
struct Geometry {
  AxisGeometry axes[axis_count];
  /// A box holds all of each axis after this one, so from here on it is contiguous.
  Index run_axis = outer;
  /// The axis along which several blocks may share a window, or `outer` for none.
  Index split_axis = outer;
  /// The threads of a block, and those of them that share a window.
  Index threads = 0;
  Divisor team{};
  /// A staged cell has its global address modulo this many bytes.
  Index congruence = chunk_bytes;
  /// Where each buffer starts in shared memory, and the most chunks that one of its runs touches.
  Index offset[buffer_count]{};
  Divisor chunks[buffer_count]{};
};

/// The arguments that are never constants.
struct Call {
  const void* source = nullptr;
  void* target = nullptr;
  /// For the gradient of Lp pooling, the norms.
  const void* winners = nullptr;
  /// Only for the gradient of Lp pooling.
  const void* x = nullptr;
  long planes = 0;
  /// One over an average's divisor, where all windows have the same.
  double scale = 1;
  double factor = 0;
  /// A mean of integers is rounded to a multiple of one over this, and then to a whole number.
  double grid = 1;
  double grid_step = 1;

  /// Blocks that share a window each take `part_length` cells of the split axis and leave their
  /// results in `partials`. A second launch, which is `finishing`, merges those.
  void* partials = nullptr;
  long part_length = 0;
  int parts = 1;
  bool finishing = false;
};

}  // namespace tarn::cuda::pool
