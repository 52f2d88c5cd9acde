#include "backends/simd/scatter.hpp"

#include <limits>

namespace tarn::simd {
namespace {

/// A place before every tile, for what gets no gradient. A few of them add up without overflow.
constexpr int64_t nowhere = std::numeric_limits<int64_t>::min() / 8;
/// Gradients are added this many at a time.
constexpr int group = 8;

/// Some windows along one axis.
struct Windows {
  /// The sums from the start of the plane to each one's first cell.
  int64_t* origins;
  int64_t* taps;
  Range outputs{};

  void move_to(Range range, const Axis& axis, int64_t pitch, int64_t copies) {
    if (same(range, outputs)) return;
    outputs = range;
    const int64_t count = length(range);
    const int64_t step = axis.stride;
    const int64_t first = range.begin * step - axis.before;
    const Range interior = clamped(Line{axis}.interior(), range);
    const auto set = [&](int64_t i, int64_t origin) {
      for (int64_t copy = 0; copy < copies; ++copy) origins[i * copies + copy] = origin + copy;
    };
    std::fill_n(taps, count, axis.kernel);
    for (int64_t i = interior.begin - range.begin; i < interior.end - range.begin; ++i)
      set(i, (first + i * step) * pitch);
    for (const Range edge : {Range{range.begin, interior.begin}, Range{interior.end, range.end}}) {
      for (int64_t output = edge.begin; output < edge.end; ++output) {
        const Window window = axis.window(output);
        set(output - range.begin, window.count == 0 ? nowhere : window.first * pitch);
        taps[output - range.begin] = window.count;
      }
    }
  }
};

/// A winner that the caller holds: an offset in the plane, which may be anything.
template <class Integer>
struct Index {
  Integer cell;
};

/// Collects windows whose gradients are adjacent into batches, and adds each batch in a flat loop.
template <class Sum, class Winner>
class Worker {
 public:
  Worker(const Scatter& plan, const Buffers& buffers, std::byte* scratch)
      : plan_(plan), buffers_(buffers), scratch_(scratch) {
    for (int i = 0; i < 3; ++i)
      windows_[i] = {in_scratch<int64_t>(plan.axis_origins_at[i]),
                     in_scratch<int64_t>(plan.axis_taps_at[i])};
  }

  void run(int64_t tile) {
    const auto next = [&](int64_t whole, int64_t part) {
      const int64_t parts = ceil_div(whole, part);
      const int64_t begin = std::exchange(tile, tile / parts) % parts * part;
      return Range{begin, std::min(begin + part, whole)};
    };
    channels_ = next(plan_.inner, plan_.tile_channels);
    cells_ = next(plan_.cells, plan_.tile_cells);
    planes_ = next(plan_.outer, plan_.tile_planes);
    const int64_t first_cell = planes_.begin * plan_.cells + cells_.begin;
    dx_ = Array{buffers_.out[0], plan_.pool.x.dtype} + (first_cell * plan_.inner + channels_.begin);
    sums_ = static_cast<Sum*>(plan_.in_place ? dx_.data : scratch_);
    started_ = 0;

    // Tiles of small planes all have one and the same batch.
    if (plan_.tile_cells < plan_.cells ||
        !same(batch_, {0, length(planes_) * plan_.pool.pooling.output_cells()})) {
      batch_ = {};
      reach_ = 0;
      collect(0, reaching_outputs());
    }
    add_batch();
    start_sums(tile_cells());
    if (plan_.in_place) return;
    each_run({0, tile_cells()}, [&](int64_t cell, int64_t count) {
      plan_.kernels->blend({sums_ + cell * plan_.pitch, plan_.sum_dtype}, dx_ + cell * plan_.inner,
                           count, plan_.factor);
    });
  }

 private:
  template <class T>
  T* in_scratch(int64_t offset) const {
    return reinterpret_cast<T*>(scratch_ + offset);
  }

  int64_t tile_cells() const { return length(planes_) * length(cells_); }

  /// Calls `visit(cell, elements)` for each run of adjacent elements in this tile's channels.
  void each_run(Range cells, auto visit) const {
    if (length(channels_) == plan_.inner) return visit(cells.begin, length(cells) * plan_.inner);
    for (int64_t cell = cells.begin; cell < cells.end; ++cell) visit(cell, length(channels_));
  }

  /// Sums start just before they are needed, so that they are still in cache then.
  void start_sums(int64_t end) {
    end = std::min(end, tile_cells());
    if (end <= started_) return;
    const float factor = plan_.in_place ? plan_.factor : 0;
    each_run({std::exchange(started_, end), end}, [&](int64_t cell, int64_t count) {
      const std::span sums(sums_ + cell * plan_.pitch, count);
      if (factor == 0) {
        std::ranges::fill(sums, Sum{});
      } else if (factor != 1) {
        for (Sum& sum : sums) sum *= factor;
      }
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

  void collect(int axis, const std::array<Range, 3>& outputs) {
    if (axis == 3) {
      for (int64_t plane = 0; plane < length(planes_); ++plane) {
        for (int64_t d = 0; d < length(windows_[0].outputs); ++d) {
          for (int64_t h = 0; h < length(windows_[1].outputs); ++h) collect_row(plane, d, h);
        }
      }
      return;
    }
    const int64_t part = plan_.axis_windows[axis];
    for (int64_t i = outputs[axis].begin; i < outputs[axis].end; i += part) {
      windows_[axis].move_to({i, std::min(i + part, outputs[axis].end)},
                             plan_.pool.pooling.axes[axis], plan_.code.pitches[axis] * plan_.pitch,
                             axis == 2 ? plan_.copies : 1);
      collect(axis + 1, outputs);
    }
  }

  void collect_row(int64_t plane, int64_t d, int64_t h) {
    const auto& axes = plan_.pool.pooling.axes;
    const auto& [depths, heights, widths] = windows_;
    const int64_t slice = plane * axes[0].output + depths.outputs.begin + d;
    const int64_t row = slice * axes[1].output + heights.outputs.begin + h;
    const int64_t output = row * axes[2].output + widths.outputs.begin;
    const int64_t count = length(widths.outputs);
    if (output != batch_.end || length(batch_) + count > plan_.batch_windows) {
      add_batch();
      batch_ = {output, output};
    }

    const int64_t in_plane = depths.origins[d] + heights.origins[h];
    const int64_t in_tile = in_plane + (plane * plan_.cells - cells_.begin) * plan_.pitch;
    const std::span across(widths.origins, count * plan_.copies);
    std::ranges::transform(across,
                           in_scratch<int64_t>(plan_.origins_at) + length(batch_) * plan_.copies,
                           [=](int64_t origin) { return in_tile + origin; });
    if constexpr (!std::is_integral_v<Winner>) {
      Box* boxes = in_scratch<Box>(plan_.boxes_at) + length(batch_);
      for (int64_t w = 0; w < count; ++w) {
        const int64_t first = in_plane + across[w];
        boxes[w] = {plan_.pitch == 1 ? first : first / plan_.pitch,
                    {depths.taps[d], heights.taps[h], widths.taps[w]}};
      }
    }
    const WinnerCode& code = plan_.code;
    const int64_t rows =
        (depths.taps[d] - 1) * code.steps[0] + (heights.taps[h] - 1) * code.steps[1];
    reach_ = std::max(reach_, in_tile + (rows + code.pitches[1]) * plan_.pitch);
    batch_.end += count;
  }

  void add_batch() {
    start_sums(reach_ / plan_.pitch);
    const int64_t count = length(batch_);
    const int64_t inner = plan_.inner;
    const int64_t channels = length(channels_);
    const int64_t outputs = plan_.pool.pooling.output_cells();
    const int64_t at = (planes_.begin * outputs + batch_.begin) * inner + channels_.begin;
    const Winner* winners = static_cast<const Winner*>(buffers_.in[1]) + at;
    const Array dy = Array{const_cast<void*>(buffers_.in[0]), plan_.pool.x.dtype} + at;

    const auto* gradients = static_cast<const float*>(dy.data);
    int64_t gradient_pitch = inner;
    if (dy.dtype != DType::f32) {
      auto* widened = in_scratch<float>(plan_.gradients_at);
      each_run({0, count}, [&](int64_t i, int64_t run) {
        plan_.kernels->blend(dy + i * inner, {widened + i * channels}, run, 0);
      });
      gradients = widened;
      gradient_pitch = channels;
    }

    // The next batch's gradients, and the part of dx that starts next.
    const int64_t bytes = channels == inner ? size_of(dy.dtype) * group : 0;
    Lookahead ahead{cursor_at(dy + count * inner, bytes),
                    cursor_at(dx_ + started_ * inner,
                              std::min<int64_t>(bytes * plan_.cells / outputs / 2, 64))};
    const int64_t* origins = in_scratch<int64_t>(plan_.origins_at);
    if (plan_.copies == inner) {
      return add_run(count * inner, gradients, ahead,
                     [&](int64_t i) { return origins[i] + distance(winners[i], i); });
    }
    for (int64_t i = 0; i < count; ++i, winners += inner, gradients += gradient_pitch) {
      const int64_t origin = origins[i];
      add_run(channels, gradients, ahead,
              [&](int64_t channel) { return origin + channel + distance(winners[channel], i); });
    }
  }

  /// Adds each gradient to the sum at `place(i)`, if that is in this tile.
  [[gnu::always_inline]] void add_run(int64_t count, const float* gradients, Lookahead& ahead,
                                      auto place) const {
    Sum* sums = sums_;
    const auto size = static_cast<std::uint64_t>(tile_cells() * plan_.pitch);
    const auto add = [&](std::uint64_t sum, int64_t i) {
      if (sum < size) [[likely]]
        sums[sum] += gradients[i];
    };
    int64_t i = 0;
    for (; i + group <= count; i += group) {
      ahead.tick();
      ahead.to.tick();
      // Some processors hold every load back until all earlier stores have their addresses.
      std::array<int64_t, group> places;
      for (int j = 0; j < group; ++j) places[j] = place(i + j);
      for (int j = 0; j < group; ++j) add(places[j], i + j);
    }
    for (; i < count; ++i) add(place(i), i);
  }

  /// The sums from the first cell of a window of the batch to its winner, or `nowhere`.
  int64_t distance(Winner winner, int64_t window) const {
    if constexpr (std::is_same_v<Winner, std::uint8_t>) {
      return plan_.distances[winner];
    } else if constexpr (std::is_same_v<Winner, std::uint32_t>) {
      return winner * plan_.pitch;
    } else {
      const auto& [first, taps] = in_scratch<Box>(plan_.boxes_at)[window];
      if (first < 0 || winner.cell < first) return nowhere;
      int64_t rest = winner.cell - first;
      for (int i = 0; i < 3; ++i) {
        if (taps[i] == 1) continue;
        const int64_t step = plan_.code.steps[i];
        const int64_t tap = step == 1 ? rest : rest / step;
        if (tap >= taps[i]) return nowhere;
        rest -= tap * step;
      }
      return rest == 0 ? (winner.cell - first) * plan_.pitch : nowhere;
    }
  }

  const Scatter& plan_;
  const Buffers& buffers_;
  std::byte* scratch_;
  std::array<Windows, 3> windows_{};

  Range planes_{};
  Range cells_{};
  Range channels_{};
  Array dx_;
  Sum* sums_ = nullptr;
  /// How many of the tile's cells have sums.
  int64_t started_ = 0;
  /// The outputs of the batch, from the tile's first plane on, and the end of the sums they reach.
  Range batch_{};
  int64_t reach_ = 0;
};

template <class Sum, class Winner>
void run_with(const Scatter& plan, const Buffers& buffers) {
  plan.team.run(buffers.scratch, [&](Range tiles, std::byte* scratch) {
    Worker<Sum, Winner> worker(plan, buffers, scratch);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) worker.run(tile);
  });
}

template <class Sum>
void run_with(const Scatter& plan, const Buffers& buffers) {
  if (plan.pool.winners == Winners::indices_i32)
    return run_with<Sum, Index<std::int32_t>>(plan, buffers);
  if (plan.pool.winners == Winners::indices_i64)
    return run_with<Sum, Index<int64_t>>(plan, buffers);
  if (plan.code.dtype == DType::u8) return run_with<Sum, std::uint8_t>(plan, buffers);
  run_with<Sum, std::uint32_t>(plan, buffers);
}

}  // namespace

void Scatter::run(const Buffers& buffers) const {
  sum_dtype == DType::f32 ? run_with<float>(*this, buffers) : run_with<double>(*this, buffers);
}

}  // namespace tarn::simd
