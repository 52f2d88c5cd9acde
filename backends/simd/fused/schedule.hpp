#pragma once

// How the interpreter runs a program: a tile of the domain at a time, and on each tile one
// instruction at a time, through registers that stay in the first-level cache.

#include <optional>

#include "backends/simd/fused/access.hpp"

namespace tarn::simd::fused {

/// How much of a tile a register holds.
enum class Width : std::uint8_t {
  /// One number.
  scalar,
  /// One for each of the tile's rows, which are whole.
  row,
  full,
};

/// One instruction on one tile. Its result is the value with the step's own number.
struct Step {
  enum class Kind : std::uint8_t {
    load,
    position,
    constant,
    store,
    /// A vector loop, or `evaluate` on each element.
    map,
    evaluate,
    random,
    /// Reduces the tile's rows, or repeats a narrower value along them.
    fold,
    spread,
    /// Merges the tile into totals, of which there is one for each result of the reduction.
    accumulate,
  };

  Kind kind;
  Instruction instruction;
  Width width;
  /// Where its register is in a thread's scratch.
  int64_t register_at = 0;
  Map map = nullptr;
  /// Of the operand or the totals that it moves through, over the whole domain and over a tile.
  Shape strides{};
  Access access{};
  /// How many elements further on it usually is in the next tile.
  int64_t next_tile = 0;
  /// For a load, whether the operand's memory serves as the register.
  bool is_in_place = false;
  /// For a computed value, a store whose memory serves as the register, or -1.
  int stored_by = -1;
  /// A load or a store, or -1, and the part of its next tile that this step asks for.
  struct {
    int stream = -1, part = 0, parts = 1;
  } prefetch{};
};

struct Schedule {
  /// Empty if whole rows are needed, and are too long or do not lie innermost.
  static std::optional<Schedule> of(const Fused& asked, const Arithmetic& arithmetic);

  Fused op;
  /// The tile covers all of the axes after `split_axis`, and part of that.
  Shape tile{};
  int split_axis = 0;
  /// The elements of a row, or 1 if no step needs whole rows.
  int64_t row_length = 1;
  std::vector<Step> steps{};
  int64_t register_bytes = 0;

  /// The axes that tiles are counted along, from the slowest. The first are those along which
  /// tiles have totals of their own, so `tiles_per_group` tiles in a row share theirs.
  std::vector<int> tile_axes{};
  int64_t groups = 1;
  int64_t tiles_per_group = 1;
  /// A group is cut into so many parts, whatever the thread count, each with its own totals.
  int64_t parts = 1;
  /// Of one accumulating step in one part.
  Shape totals_shape{};

  int64_t tiles_along(int axis) const { return ceil_div(op.domain[axis], tile[axis]); }
};

}  // namespace tarn::simd::fused
