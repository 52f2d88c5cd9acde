#pragma once

// A fused kernel sees its domain as rows. The innermost axis runs along them, with all the axes
// that are reduced if it is, or kept if it is kept. A team of threads holds one segment of a row in
// its registers. So a reduction is either along a row, within the team, or down the rows, in
// accumulators. Without reductions the whole domain is one row, unless several operands have a
// value for each channel: then the rows are the pixels, and a thread keeps its channels' values.

#include "backends/cuda/function.hpp"
#include "core/src/ops/fused.hpp"

namespace tarn::cuda::fused {

struct Design {
  /// `widest` is the most elements that one access may take.
  Design(const Gpu& gpu, const Fused& simplified, int widest);

  /// Why no design serves it, if so.
  static std::optional<Declined> objection(const Fused& simplified);

  /// Whether the instruction is a reduction down the rows.
  bool accumulates(const Instruction& step) const;
  /// Whether each team goes through many rows.
  bool loops() const { return by_columns || sums_across(op); }
  /// Whether it waits for a reduction in each, and so asks for the next one early.
  bool prefetches() const { return loops() && !by_columns && row_rank == 1 && width > 1; }
  /// Of the inputs, the outputs and the positions.
  std::vector<const Shape*> all_strides() const;
  Grid grid() const { return {segments * row_blocks, threads, 0, starts_early}; }
  /// The kernel's Geometry. The extents and constants are there, so that one binary serves many.
  std::vector<int64_t> words() const;
  Source source() const;

  /// With the axes that number the rows first.
  Fused op;
  /// Whether each thread walks down the rows, and never meets the rest of its team.
  bool by_columns;
  int row_rank = 0;
  int64_t rows = 1;
  /// Of a row, in vectors.
  int64_t length = 1;
  /// Each thread of a team holds `vectors` vectors of `width` elements.
  int width = 1;
  int vectors = 1;
  int team = 1;
  int threads = 256;
  int64_t segments = 1;
  int64_t row_blocks = 1;
  /// How many rows a thread that loops has in flight.
  int rows_at_once = 1;
  /// How many blocks must fit on a multiprocessor, or 0 to leave that to the compiler.
  int least_blocks = 0;
  bool starts_early = false;

 private:
  void choose_width(int widest);
  void hold_rows();
  void walk_down(const Gpu& gpu);
};

}  // namespace tarn::cuda::fused
