#pragma once

// A stencil pools small windows in one pass, from tables that say where each target's taps lie. It
// needs no scratch, and does next to no arithmetic on addresses.

#include <optional>
#include <vector>

#include "backends/simd/task.hpp"
#include "backends/simd/threads.hpp"

namespace tarn::simd {

struct Stencil {
  struct Tap {
    /// In elements: for a row from the start of its plane, and for a column from that of its row.
    std::int32_t offset;
    /// Its share of a winner's position.
    std::uint32_t position;
    /// Whether no earlier target has read it, so that what follows it is worth prefetching.
    bool is_fresh = true;
  };

  /// One row or one column of targets.
  struct Target {
    std::int32_t first_tap = 0;
    std::int32_t tap_count = 1;
    float divisor = 1;
    /// Its share of the index of the window's first cell, if positions become indices.
    std::uint32_t origin = 0;
    /// How many columns, from this one on, differ only in that their taps move by `step`.
    std::int32_t alike = 1;
    std::int32_t step = 0;
  };

  /// The rows of a plane, at all depths, or its columns.
  struct Side {
    std::vector<Target> targets{Target{}};
    std::vector<Tap> taps{Tap{}};

    std::span<const Tap> taps_of(const Target& target) const {
      return {taps.data() + target.first_tap, static_cast<std::size_t>(target.tap_count)};
    }
  };

  /// With few channels, a vector holds a chunk: neighbouring elements of a row of targets. Their
  /// taps are picked out of the one or two vectors of sources that start at `source`.
  struct Chunk {
    std::int32_t source;
    std::int32_t target;
    std::int32_t count;
    /// Where in `tables` it has these vectors: the divisors or the origins, and then for each tap
    /// the lanes to pick and their positions. A negative lane stands for a tap that is missing.
    std::int32_t table;
  };

  /// The most sums of columns that a thread holds, on its stack.
  static constexpr int64_t column_bytes = 32 << 10;

  void run(const Cells& from, const Cells& to) const;

  /// From this one on, the chunks of `tiles` could store past their end or load past the tensor's.
  int64_t first_tile_near_end(Range tiles) const;

  const Kernels* kernels;
  Merge merge;
  /// For the gradient of a maximum: a tap counts only where the source's winner has its position.
  bool sums_winners;
  /// For a window that would make too long a chain of additions.
  bool sums_rows_apart;
  /// Whether the targets would leave the cache unread, so that they had better bypass it.
  bool outgrows_cache;
  /// Whether the columns repeat only every few.
  bool has_phases;
  int64_t planes;
  int64_t channels;
  /// In elements.
  int64_t source_plane;
  int64_t target_row;
  Side rows{};
  Side columns{};
  /// For large windows. Memory is then read in a few long runs, and neighbours share their columns.
  bool sums_columns_first = false;

  /// Empty if the channels fill a vector.
  std::vector<Chunk> chunks{};
  std::vector<std::int32_t> tables{};
  int64_t chunk_taps = 0;
  int64_t chunk_vectors = 1;
  bool divisors_vary = false;

  /// A tile is so many columns or chunks of one row. Threads share the tiles.
  int64_t tile_width = 1;
  /// The first tile whose chunks could load past the tensor's end.
  int64_t first_overreaching_tile = 0;
  Team team{};
};

/// Nothing if the windows are too large for it, so that a job or a scatter would be faster.
std::optional<Stencil> stencil_for(const Task& given, Targets targets);

}  // namespace tarn::simd
