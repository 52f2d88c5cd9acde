#include "backends/simd/scatter.hpp"

#include "backends/simd/moves.hpp"
#include "backends/simd/scatter_windows.hpp"

namespace tarn::simd {
namespace {

/// Gradients are added this many at a time.
constexpr int adds_at_once = 8;

/// The part of dx that a thread works on: some cells of some planes, and some channels of those.
struct Tile {
  Range planes;
  Range cells;
  Range channels;
};

Tile tile_at(const Scatter& plan, int64_t number) {
  const auto next = [&](int64_t whole, int64_t part) {
    const int64_t parts = ceil_div(whole, part);
    const int64_t begin = std::exchange(number, number / parts) % parts * part;
    return Range{begin, std::min(begin + part, whole)};
  };
  const Range channels = next(plan.inner, plan.tile_channels);
  const Range cells = next(plan.cells, plan.tile_cells);
  return {next(plan.outer, plan.tile_planes), cells, channels};
}

/// Along each axis, the outputs whose windows may reach some `cells` of a plane.
std::array<Range, 3> outputs_over(const Scatter& plan, Range cells) {
  std::array<Range, 3> outputs{};
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = plan.pool.pooling.axes[i];
    const int64_t pitch = plan.code.pitches[i];
    const int64_t first = cells.begin / pitch;
    const int64_t last = (cells.end - 1) / pitch;
    outputs[i] = {axis.covering(first).begin, axis.covering(last).end};
    cells = first == last ? Range{cells.begin - first * pitch, cells.end - first * pitch}
                          : Range{0, pitch};
  }
  return outputs;
}

/// Calls `visit(outputs)` for short runs of the outputs over a tile, counted from its first plane.
void each_batch(const Scatter& plan, const Tile& tile, const auto& visit) {
  const auto in_batches = [&](Range run) {
    for (; run.begin < run.end; run.begin += plan.batch_windows)
      visit(Range{run.begin, std::min(run.begin + plan.batch_windows, run.end)});
  };
  const Pooling& pooling = plan.pool.pooling;
  if (length(tile.cells) == plan.cells)
    return in_batches({0, length(tile.planes) * pooling.output_cells()});

  const auto [depths, heights, widths] = outputs_over(plan, tile.cells);
  Range run{};
  for (int64_t d = depths.begin; d < depths.end; ++d) {
    for (int64_t h = heights.begin; h < heights.end; ++h) {
      const int64_t row = (d * pooling.axes[1].output + h) * pooling.axes[2].output;
      if (row + widths.begin != run.end) in_batches(std::exchange(run, {row + widths.begin, 0}));
      run.end = row + widths.end;
    }
  }
  in_batches(run);
}

/// Calls `visit(cell, elements)` for each run of adjacent elements in a tile's channels.
void each_run(const Scatter& plan, const Tile& tile, Range cells, const auto& visit) {
  const int64_t channels = length(tile.channels);
  if (channels == plan.inner) return visit(cells.begin, length(cells) * channels);
  for (int64_t cell = cells.begin; cell < cells.end; ++cell) visit(cell, channels);
}

/// A tile's sums of gradients, in dx itself or in scratch. Cells count from the tile's first.
template <class Sum>
class Sums {
 public:
  Sums(const Scatter& plan, const Tile& tile, void* dx, std::byte* scratch)
      : plan_(plan),
        tile_(tile),
        cells_(length(tile.planes) * length(tile.cells)),
        dx_(Array{dx, plan.pool.x.dtype} +
            ((tile.planes.begin * plan.cells + tile.cells.begin) * plan.inner +
             tile.channels.begin)),
        sums_(static_cast<Sum*>(plan.in_place ? dx_.data : scratch)) {}

  /// Sums start just before they are needed, so that they are still in cache then.
  void start_before(int64_t cell) {
    const Range fresh = clamped({started_, cell}, {started_, cells_});
    started_ = fresh.end;
    const auto factor = static_cast<Sum>(plan_.in_place ? plan_.factor : 0);
    each_run(plan_, tile_, fresh, [&](int64_t first, int64_t count) {
      const std::span sums(sums_ + first * plan_.pitch, count);
      if (factor == 0) {
        std::ranges::fill(sums, Sum{});
      } else if (factor != 1) {
        for (Sum& sum : sums) sum *= factor;
      }
    });
  }

  Array unstarted_dx() const { return dx_ + started_ * plan_.inner; }

  /// Adds each gradient to the sum at `place(i)`, if that is in this tile.
  [[gnu::always_inline]] void add(int64_t count, const auto* gradients, Lookahead& ahead,
                                  auto place) const {
    Sum* sums = sums_;
    const auto size = static_cast<std::uint64_t>(cells_ * plan_.pitch);
    const auto add_one = [&](std::uint64_t sum, int64_t i) {
      if (sum < size) [[likely]]
        sums[sum] += gradients[i];
    };
    int64_t i = 0;
    for (; i + adds_at_once <= count; i += adds_at_once) {
      ahead.tick();
      // The part of dx can be the larger, so it moves in two steps.
      ahead.to.tick();
      // Some processors hold every load back until all earlier stores have their addresses.
      std::array<int64_t, adds_at_once> places;
      for (int j = 0; j < adds_at_once; ++j) places[j] = place(i + j);
      for (int j = 0; j < adds_at_once; ++j) add_one(places[j], i + j);
    }
    for (; i < count; ++i) add_one(place(i), i);
  }

  void finish() {
    start_before(cells_);
    if (plan_.in_place) return;
    each_run(plan_, tile_, {0, cells_}, [&](int64_t cell, int64_t count) {
      plan_.moves->blend({sums_ + cell * plan_.pitch, plan_.sum_dtype}, dx_ + cell * plan_.inner,
                         count, plan_.factor);
    });
  }

 private:
  const Scatter& plan_;
  Tile tile_;
  int64_t cells_;
  Array dx_;
  Sum* sums_;
  int64_t started_ = 0;
};

/// A winner that the caller holds: an offset in the plane, which may be anything.
template <class Integer>
struct Index {
  Integer cell;
};

// The distance from the first cell of a window to its winner, or `nowhere`.

int64_t distance(const Scatter& plan, std::uint8_t winner, const WindowExtent* /*extents*/,
                 int64_t /*i*/) {
  return plan.distances[winner];
}

int64_t distance(const Scatter& plan, std::uint32_t winner, const WindowExtent* /*extents*/,
                 int64_t /*i*/) {
  return winner * plan.pitch;
}

template <class Integer>
int64_t distance(const Scatter& plan, Index<Integer> winner, const WindowExtent* extents,
                 int64_t i) {
  const auto& [first, taps] = extents[i];
  if (winner.cell < first) return nowhere;
  int64_t rest = winner.cell - first;
  for (int axis = 0; axis < 3; ++axis) {
    if (taps[axis] == 1) continue;
    const int64_t step = plan.code.steps[axis];
    const int64_t tap = step == 1 ? rest : rest / step;
    if (tap >= taps[axis]) return nowhere;
    rest -= tap * step;
  }
  return rest == 0 ? (winner.cell - first) * plan.pitch : nowhere;
}

/// The gradients of a batch, and the elements from those of one window to the next's.
template <class Real>
struct Gradients {
  const Real* values;
  int64_t pitch;
};

template <class Real>
Gradients<Real> widened(const Scatter& plan, const Tile& tile, Array dy, int64_t windows,
                        std::byte* scratch) {
  if (dy.dtype == dtype_of<Real>()) return {static_cast<const Real*>(dy.data), plan.inner};
  auto* values = reinterpret_cast<Real*>(scratch + plan.gradients_at);
  const int64_t channels = length(tile.channels);
  each_run(plan, tile, {0, windows}, [&](int64_t i, int64_t count) {
    plan.moves->blend(dy + i * plan.inner, {values + i * channels, dtype_of<Real>()}, count, 0);
  });
  return {values, channels};
}

/// Aims at the next batch's gradients, and at the part of dx that starts next.
Lookahead lookahead(const Scatter& plan, const Tile& tile, Array next_dy, Array next_dx) {
  const int64_t bytes =
      length(tile.channels) == plan.inner ? size_of(next_dy.dtype) * adds_at_once : 0;
  const int64_t dx_bytes = bytes * plan.cells / plan.pool.pooling.output_cells() / 2;
  return {cursor_at(next_dy, bytes), cursor_at(next_dx, std::min<int64_t>(dx_bytes, 64))};
}

template <class Real, class Sum, class Winner>
void scatter_tile(const Scatter& plan, const Tile& tile, const Buffers& buffers,
                  WindowTable& windows, std::byte* scratch) {
  Sums<Sum> sums(plan, tile, buffers.out[0], scratch);
  const int64_t first_output = tile.planes.begin * plan.pool.pooling.output_cells();
  const int64_t first_sum = tile.cells.begin * plan.pitch;
  each_batch(plan, tile, [&](Range outputs) {
    windows.move_to(outputs);
    sums.start_before(windows.reach() - tile.cells.begin);

    const int64_t count = length(outputs);
    const int64_t first = (first_output + outputs.begin) * plan.inner + tile.channels.begin;
    const Array dy = Array{const_cast<void*>(buffers.in[0]), plan.pool.x.dtype} + first;
    const Gradients<Real> gradients = widened<Real>(plan, tile, dy, count, scratch);
    const Winner* winners = static_cast<const Winner*>(buffers.in[1]) + first;
    const int64_t* origins = windows.origins();
    const WindowExtent* extents = windows.extents();
    Lookahead ahead = lookahead(plan, tile, dy + count * plan.inner, sums.unstarted_dx());
    if (plan.origins_per_window == plan.inner) {
      return sums.add(count * plan.inner, gradients.values, ahead, [&](int64_t i) {
        return origins[i] - first_sum + distance(plan, winners[i], extents, i);
      });
    }
    for (int64_t i = 0; i < count; ++i, winners += plan.inner) {
      const int64_t origin = origins[i] - first_sum;
      sums.add(length(tile.channels), gradients.values + i * gradients.pitch, ahead,
               [&](int64_t c) { return origin + c + distance(plan, winners[c], extents, i); });
    }
  });
  sums.finish();
}

template <class Real, class Sum>
auto tile_function(const Scatter& plan) {
  if (plan.pool.winners == Winners::indices_i32)
    return scatter_tile<Real, Sum, Index<std::int32_t>>;
  if (plan.pool.winners == Winners::indices_i64) return scatter_tile<Real, Sum, Index<int64_t>>;
  return plan.code.dtype == DType::u8 ? scatter_tile<Real, Sum, std::uint8_t>
                                      : scatter_tile<Real, Sum, std::uint32_t>;
}

}  // namespace

void Scatter::run(const Buffers& buffers) const {
  const auto run_tile = pool.x.dtype == DType::f64 ? tile_function<double, double>(*this)
                        : sum_dtype == DType::f64  ? tile_function<float, double>(*this)
                                                   : tile_function<float, float>(*this);
  team.run(buffers.scratch, [&](Range tiles, std::byte* scratch) {
    WindowTable windows(*this, scratch);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile)
      run_tile(*this, tile_at(*this, tile), buffers, windows, scratch);
  });
}

}  // namespace tarn::simd
