// Max pooling backward adds each gradient to its winner, which costs the same for any window.
// A tile of dx belongs to one thread, which visits the windows that reach it in a fixed order.

#include "backends/simd/scatter.hpp"

#include <cmath>
#include <limits>

#include "backends/simd/threads.hpp"
#include "backends/simd/winners.hpp"

namespace tarn::simd {
namespace {

/// Tile sizes in elements: for the first-level cache, for the second, and the most.
constexpr int64_t small_tile = 4096;
constexpr int64_t cached_tile = 32768;
constexpr int64_t largest_tile = int64_t{4} << 20;
constexpr int64_t least_channels = 64;
/// Windows along one axis are worked out this many at a time.
constexpr int64_t batch_windows = 256;
/// The origin of a window without cells. Three of them add up without overflow.
constexpr int64_t nowhere = std::numeric_limits<int64_t>::min() / 4;

struct Scatter {
  Pool pool;
  float factor;
  Targets targets;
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
  /// The elements from one cell's sums to the next.
  int64_t pitch = inner;
  /// For each saved byte, the sums from a window's first cell to the winner.
  std::array<int64_t, 256> distances{};
  int64_t gradients_at = 0;
  Team team{};
};

void choose_tile(Scatter& plan) {
  // Windows that straddle two tiles are visited for each, so tiles are cut between windows where
  // they do not overlap, and are several windows deep where they do.
  int64_t unit = 1;
  int64_t least = 1;
  for (int i = 2; i >= 0; --i) {
    const Axis& axis = plan.pool.pooling.axes[i];
    if (axis.input == 1) continue;
    const bool apart = !axis.adaptive && axis.span() <= axis.stride && axis.before == 0;
    unit = plan.code.pitches[i] * (is_whole(axis) ? 1 : std::min(axis.stride, axis.input));
    least = apart ? unit : plan.code.pitches[i] * 8 * std::min(axis.span(), axis.input);
  }
  const int64_t parts =
      std::max<int64_t>(plan.cells / std::max(least, cached_tile / plan.inner), 1);
  plan.tile_cells = std::min({round_up(ceil_div(plan.cells, parts), unit), plan.cells,
                              largest_tile / std::min(plan.inner, least_channels)});
  const int64_t tiles = plan.outer * ceil_div(plan.cells, plan.tile_cells);
  if (!plan.in_place || tiles < 4) {
    const int64_t cached = cached_tile / plan.tile_cells / least_channels * least_channels;
    plan.tile_channels =
        std::min(std::clamp(cached, least_channels, 8 * least_channels), plan.inner);
  }
  if (plan.tile_cells == plan.cells && plan.tile_channels == plan.inner)
    plan.tile_planes = std::clamp<int64_t>(small_tile / (plan.cells * plan.inner), 1, plan.outer);
  plan.pitch = plan.in_place ? plan.inner : plan.tile_channels;
}

/// A batch of windows along one axis.
struct Windows {
  Range outputs{};
  /// The cells of the plane up to each one's first.
  std::array<int64_t, batch_windows> origins;
  std::array<int64_t, batch_windows> taps;

  void move_to(Range range, const Axis& axis, int64_t pitch) {
    if (range.begin == outputs.begin && range.end == outputs.end) return;
    outputs = range;
    const Range interior = Line{axis}.interior();
    for (int64_t i = range.begin; i < range.end; ++i) {
      const Window window = i >= interior.begin && i < interior.end
                                ? Window{i * axis.stride - axis.before, axis.kernel, 0}
                                : axis.window(i);
      origins[i - range.begin] = window.count == 0 ? nowhere : window.first * pitch;
      taps[i - range.begin] = window.count;
    }
  }
};

/// Winners that the caller holds: offsets in the plane, which may be anything.
template <class Integer>
struct Index {
  Integer cell;
};

template <class Sum, class Winner>
class Worker {
 public:
  Worker(const Scatter& plan, const Buffers& buffers, std::byte* scratch)
      : plan_(plan),
        dy_{const_cast<void*>(buffers.in[0]), plan.pool.x.dtype},
        dx_{buffers.out[0], plan.pool.x.dtype},
        winners_(static_cast<const Winner*>(buffers.in[1])),
        scratch_(scratch) {}

  void run(int64_t tile) {
    const auto next = [&](int64_t whole, int64_t part) {
      const int64_t parts = ceil_div(whole, part);
      const int64_t begin = std::exchange(tile, tile / parts) % parts * part;
      return Range{begin, std::min(begin + part, whole)};
    };
    channels_ = next(plan_.inner, plan_.tile_channels);
    cells_ = next(plan_.cells, plan_.tile_cells);
    planes_ = next(plan_.outer, plan_.tile_planes);
    const Array dx =
        dx_ + ((planes_.begin * plan_.cells + cells_.begin) * plan_.inner + channels_.begin);
    sums_ = static_cast<Sum*>(plan_.in_place ? dx.data : scratch_);
    started_ = 0;

    add_batches(0, reaching_outputs());
    const Range all{0, length(planes_) * length(cells_)};
    start_sums(all.end);
    if (plan_.in_place) return;
    each_run(all, [&](int64_t cell, int64_t count) {
      plan_.targets.front().blend({sums_ + cell * plan_.pitch, plan_.sum_dtype},
                                  dx + cell * plan_.inner, count, plan_.factor);
    });
  }

 private:
  /// Calls `visit(cell, elements)` for each run of adjacent elements in this tile's channels.
  void each_run(Range cells, auto visit) const {
    if (length(channels_) == plan_.inner) return visit(cells.begin, length(cells) * plan_.inner);
    for (int64_t cell = cells.begin; cell < cells.end; ++cell) visit(cell, length(channels_));
  }

  /// Sums start just before they are needed, so that they are still in cache then.
  void start_sums(int64_t end) {
    if (end <= started_) return;
    end = std::min(std::max(end, started_ + small_tile / 4 / plan_.inner),
                   length(planes_) * length(cells_));
    each_run({std::exchange(started_, end), end}, [&](int64_t cell, int64_t count) {
      const std::span sums(sums_ + cell * plan_.pitch, count);
      const float factor = plan_.in_place ? plan_.factor : 0;
      if (factor == 0) std::ranges::fill(sums, Sum{});
      if (factor == 0 || factor == 1) return;
      for (Sum& sum : sums) sum *= factor;
    });
  }

  std::array<Range, 3> reaching_outputs() const {
    std::array<Range, 3> outputs{};
    Range part = cells_;
    for (int i = 0; i < 3; ++i) {
      const Axis& axis = plan_.pool.pooling.axes[i];
      const int64_t pitch = plan_.code.pitches[i];
      const int64_t first = part.begin / pitch;
      const int64_t last = (part.end - 1) / pitch;
      outputs[i] = {axis.covering(first).begin, axis.covering(last).end};
      part = first == last ? Range{part.begin - first * pitch, part.end - first * pitch}
                           : Range{0, pitch};
    }
    return outputs;
  }

  void add_batches(int axis, const std::array<Range, 3>& outputs) {
    if (axis == 3) return add_batch();
    for (int64_t i = outputs[axis].begin; i < outputs[axis].end; i += batch_windows) {
      windows_[axis].move_to({i, std::min(i + batch_windows, outputs[axis].end)},
                             plan_.pool.pooling.axes[axis], plan_.code.pitches[axis]);
      add_batches(axis + 1, outputs);
    }
  }

  void add_batch() {
    const auto& axes = plan_.pool.pooling.axes;
    const auto& [depths, heights, widths] = windows_;
    const int64_t row_cells = plan_.code.pitches[1];
    for (int64_t plane = 0; plane < length(planes_); ++plane) {
      for (int64_t d = 0; d < length(depths.outputs); ++d) {
        for (int64_t h = 0; h < length(heights.outputs); ++h) {
          const int64_t origin = depths.origins[d] + heights.origins[h];
          if (origin < 0) continue;
          const int64_t last_row = origin + (depths.taps[d] - 1) * plan_.code.steps[0] +
                                   (heights.taps[h] - 1) * plan_.code.steps[1];
          start_sums(plane * plan_.cells + last_row + row_cells - cells_.begin);
          const int64_t slice = (planes_.begin + plane) * axes[0].output + depths.outputs.begin + d;
          const int64_t row = slice * axes[1].output + heights.outputs.begin + h;
          add_row(sums_ + plane * plan_.cells * plan_.pitch,
                  (row * axes[2].output + widths.outputs.begin) * plan_.inner + channels_.begin,
                  origin, {depths.taps[d], heights.taps[h], 0});
        }
      }
    }
  }

  /// `at` is the row's first element of dy, and `origin` its first input row's first cell.
  void add_row(Sum* sums, int64_t at, int64_t origin, std::array<int64_t, 3> taps) const {
    const Windows& widths = windows_[2];
    const int64_t count = length(widths.outputs);
    const int64_t inner = plan_.inner;
    const int64_t pitch = plan_.pitch;
    const int64_t channels = length(channels_);
    const int64_t first_cell = cells_.begin;
    const auto size = static_cast<std::uint64_t>(length(cells_) * pitch);
    const Winner* winners = winners_ + at;

    const auto* gradients =
        static_cast<const float*>(dy_.data) + (dy_.dtype == DType::f32 ? at : 0);
    int64_t gradient_pitch = inner;
    if (dy_.dtype != DType::f32) {
      auto* widened = reinterpret_cast<float*>(scratch_ + plan_.gradients_at);
      each_run({0, count}, [&](int64_t w, int64_t run) {
        plan_.targets.front().blend(dy_ + (at + w * inner), {widened + w * channels}, run, 0);
      });
      gradients = widened;
      gradient_pitch = channels;
    }

    if (inner == 1) {
      for (int64_t w = 0; w < count; ++w) {
        const int64_t first = origin + widths.origins[w];
        taps[2] = widths.taps[w];
        const std::uint64_t sum = first - first_cell + distance(winners[w], first, taps);
        if (sum < size) sums[sum] += gradients[w];
      }
      return;
    }
    for (int64_t w = 0; w < count; ++w, winners += inner, gradients += gradient_pitch) {
      const int64_t first = origin + widths.origins[w];
      if (first < 0) continue;
      taps[2] = widths.taps[w];
      const int64_t first_sum = (first - first_cell) * pitch;
#pragma GCC unroll 4
      for (int64_t channel = 0; channel < channels; ++channel) {
        const std::uint64_t sum = first_sum + channel + distance(winners[channel], first, taps);
        if (sum < size) sums[sum] += gradients[channel];
      }
    }
  }

  /// The sums from a window's first cell to its winner, or `nowhere`.
  int64_t distance(Winner winner, int64_t first, const std::array<int64_t, 3>& taps) const {
    if constexpr (std::is_same_v<Winner, std::uint8_t>) {
      return plan_.distances[winner];
    } else if constexpr (std::is_same_v<Winner, std::uint32_t>) {
      return winner * plan_.pitch;
    } else {
      if (first < 0 || winner.cell < first) return nowhere;
      int64_t rest = winner.cell - first;
      for (int i = 0; i < 3; ++i) {
        const int64_t step = plan_.code.steps[i];
        if (taps[i] == 1) continue;
        const int64_t tap = step == 1 ? rest : rest / step;
        if (tap >= taps[i]) return nowhere;
        rest -= tap * step;
      }
      return rest == 0 ? (winner.cell - first) * plan_.pitch : nowhere;
    }
  }

  const Scatter& plan_;
  Array dy_;
  Array dx_;
  const Winner* winners_;
  std::byte* scratch_;
  std::array<Windows, 3> windows_;
  Range planes_{};
  Range cells_{};
  Range channels_{};
  Sum* sums_ = nullptr;
  /// How many of the tile's cells have sums.
  int64_t started_ = 0;
};

template <class Sum, class Winner>
void run_scatter(const Scatter& plan, const Buffers& buffers) {
  plan.team.run(buffers.scratch, [&](Range tiles, std::byte* scratch) {
    Worker<Sum, Winner> worker(plan, buffers, scratch);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) worker.run(tile);
  });
}

template <class Sum>
auto runner_for(const Scatter& plan) {
  if (plan.pool.winners == Winners::indices_i32) return run_scatter<Sum, Index<std::int32_t>>;
  if (plan.pool.winners == Winners::indices_i64) return run_scatter<Sum, Index<int64_t>>;
  return plan.code.dtype == DType::u8 ? run_scatter<Sum, std::uint8_t>
                                      : run_scatter<Sum, std::uint32_t>;
}

}  // namespace

Kernel scatter(const PoolBackward& op, Targets targets) {
  Scatter plan{op.forward, static_cast<float>(op.factor), targets};
  double terms = 1;
  for (const Axis& axis : plan.pool.pooling.axes)
    terms *= static_cast<double>(Line{axis, Line::backward}.most_taps());
  plan.sum_dtype = fits_f32(terms, std::sqrt(terms)) ? DType::f32 : DType::f64;
  plan.in_place = plan.sum_dtype == plan.pool.x.dtype;
  choose_tile(plan);

  const WinnerCode& code = plan.code;
  for (int64_t byte = 0; code.dtype == DType::u8 && byte <= code.largest(); ++byte) {
    for (int i = 0; i < 3; ++i)
      plan.distances[byte] += byte / code.weights[i] % code.taps[i] * code.steps[i] * plan.pitch;
  }

  ScratchLayout layout;
  if (!plan.in_place) {
    layout.add(plan.tile_planes * plan.tile_cells * plan.pitch * size_of(plan.sum_dtype));
    const int64_t row = std::min(batch_windows, plan.pool.pooling.axes[2].output);
    plan.gradients_at = layout.add(row * plan.tile_channels * size_of(DType::f32));
  }
  const int64_t tiles = ceil_div(plan.outer, plan.tile_planes) *
                        ceil_div(plan.cells, plan.tile_cells) *
                        ceil_div(plan.inner, plan.tile_channels);
  plan.team =
      Team(tiles, plan.pool.x.shape.elements() + plan.pool.y().shape.elements(), layout.bytes);
  const auto run =
      plan.sum_dtype == DType::f32 ? runner_for<float>(plan) : runner_for<double>(plan);
  return {.name = "scatter",
          .run = [plan, run](const Buffers& buffers) { run(plan, buffers); },
          .scratch_bytes = plan.team.scratch_bytes(),
          .saved_bytes = code.saved_bytes(plan.pool)};
}

}  // namespace tarn::simd
