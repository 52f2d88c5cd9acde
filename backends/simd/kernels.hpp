#pragma once

// The building blocks, which are compiled once for each instruction set.

#include <bit>
#include <span>

#include "backends/simd/line.hpp"

namespace tarn::simd {

/// Numbers of some type in memory.
struct Array {
  void* data = nullptr;
  DType dtype = DType::f32;

  Array operator+(int64_t elements) const {
    if (data == nullptr) return *this;
    return {static_cast<std::byte*>(data) + elements * size_of(dtype), dtype};
  }
};

/// Values and, laid out alike, the positions of their winners if there are any. A position is the
/// sum over the axes of the winner's tap, counted from the window's first real cell, times a
/// weight.
struct Cells {
  Array values;
  Array winners{};

  Cells operator+(int64_t elements) const { return {values + elements, winners + elements}; }
};

/// A loop that moves through a source and a target, by so many elements at each turn.
struct Loop {
  int64_t count = 1;
  int64_t from = 0;
  int64_t to = 0;
};

/// An address to prefetch, which may run past its tensor, and the bytes that it moves at a time.
struct Cursor {
  std::uintptr_t address = 0;
  std::uintptr_t step = 0;

  [[gnu::always_inline]] void tick() {
    constexpr int second_level_cache = 2;
    __builtin_prefetch(std::bit_cast<const void*>(address += step), 0, second_level_cache);
  }
};

inline Cursor cursor_at(const Array& array, int64_t step) {
  return {std::bit_cast<std::uintptr_t>(array.data), static_cast<std::uintptr_t>(step)};
}

/// Fetches the next tiles into cache a little at a time, so that memory stays busy while the steps
/// of this one work in scratch. Kernels tick every few vectors.
struct Lookahead {
  Cursor from;
  Cursor to;

  [[gnu::always_inline]] void tick() {
    from.tick();
    to.tick();
  }
};

enum class Merge : std::uint8_t {
  sum,
  /// In double precision, for windows too long to sum in f32 within the error bound.
  long_sum,
  max,
  /// With the winner's position.
  argmax,
};

/// Whether a chain of additions in f32 is sure to meet the error bound. Each may be off by
/// half an epsilon, and the bound is a few epsilons plus an `allowance` that grows with the window.
constexpr bool fits_f32(double terms, double allowance) { return (terms - 1) / 2 <= 8 + allowance; }

/// Ways to pool along one axis. The first three have their lanes along `Pass::run`.
enum class Method : std::uint8_t {
  /// Merges each window's taps in registers.
  fold,
  /// Shares merges among overlapping windows: about three for each cell, whatever their length.
  slide,
  /// Reads a long window in memory order, with the partial results in scratch.
  stream,
  /// Lanes lie along a window, in a run of 1.
  reduce,
  /// Lanes lie along targets that have the same window, in a run of 1.
  spread,
};

/// Pooling along one axis of `[lines][axis][run]`.
struct Pass {
  Cells from;
  Cells to;
  Loop lines;
  /// The elements from one cell of the axis to the next.
  int64_t from_pitch = 0;
  int64_t to_pitch = 0;
  /// Adjacent elements that are pooled alike: no fewer than the lanes that lie along them.
  int64_t run = 1;
  std::span<const Segment> segments;
  int64_t dilation = 1;
  int64_t period = 1;
  std::uint32_t weight = 1;
  /// On top of each segment's own.
  double divisor = 1;
  void* scratch = nullptr;
  Lookahead* ahead = nullptr;
};

/// How many vectors a kernel works on at once, to hide latency and share loop overhead.
inline constexpr int64_t most_unroll = 4;
/// No lane of a partial result takes more room.
inline constexpr int64_t widest_partial_bytes = 16;

struct Moves;
struct Stencil;

struct Kernels {
  const char* name;
  /// The type of the lanes, f32 or f64.
  DType real;
  int64_t lanes;
  void (*pool)(Method, Merge, const Pass&);
  /// Null for the portable target.
  void (*apply)(const Stencil&, const Cells& from, const Cells& to, Range tiles);
  const Moves* moves;
};

/// Instruction sets from the widest down to the portable one, which has one lane.
using Targets = std::span<const Kernels>;

/// The ones that this processor runs, in one family. Where that `TakesMinima`, the merges `max` and
/// `argmax` find minima, and there are no sums.
template <class Real = float, bool TakesMinima = false>
Targets supported_targets();

/// The widest that fits a run.
inline const Kernels& fitting(Targets targets, int64_t run) {
  while (targets.front().lanes > run) targets = targets.subspan(1);
  return targets.front();
}

}  // namespace tarn::simd
