#include "backends/cuda/pool/blocks.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

namespace tarn::cuda::pool {
namespace {

/// What it costs, in bytes moved, to start a block, and a contiguous run in place or staged.
constexpr double block_cost = 2048;
constexpr double run_cost = 48;
constexpr double staged_run_cost = 384;

/// The copy engine is a quarter slower unless both sides of a copy agree within such a line. Only
/// long runs are worth the padding.
constexpr int64_t line_bytes = 128;
constexpr int64_t long_run_bytes = 4 * line_bytes;

/// Global memory moves in pieces of this size.
constexpr int64_t sector_bytes = 32;

/// The copy engine's barrier comes first in shared memory.
constexpr int64_t barrier_bytes = line_bytes;

int64_t product(const Extents& extents, int64_t begin = outer, int64_t end = axis_count) {
  return std::reduce(extents.begin() + begin, extents.begin() + end, int64_t{1}, std::multiplies());
}

/// The most sources that so many neighbouring targets need.
int64_t sources_for(const Axis& axis, int64_t targets, bool backward) {
  if (backward) {
    return std::min(axis.output, axis.adaptive ? ceil_div(targets * axis.output, axis.input) + 1
                                               : (targets + axis.span() - 2) / axis.stride + 1);
  }
  return std::min(axis.input, axis.adaptive ? ceil_div(targets * axis.input, axis.output) + 1
                                            : (targets - 1) * axis.stride + axis.span());
}

/// Rising multiples of `step` that each cut `extent` into nearly equal pieces.
std::vector<int64_t> even_cuts(int64_t extent, int64_t step) {
  const int64_t steps = ceil_div(extent, step);
  std::vector<int64_t> cuts;
  for (int64_t most = 1; cuts.empty() || cuts.back() < extent; most += 1 + most / 8) {
    const int64_t cut = ceil_div(steps, ceil_div(steps, most)) * step;
    if (cuts.empty() || cut > cuts.back()) cuts.push_back(cut);
  }
  return cuts;
}

/// One way to cut a task into blocks.
class Cut {
 public:
  /// `size` is the box of targets, but along the split axis it counts sources.
  Cut(const Task& task, const Design& design, int64_t middle_size, const Extents& size)
      : task_(task), design_(design), targets_(size), sources_(size) {
    describe_axes();
    count_tiles();
    lay_out_buffers(middle_size);
  }

  Blocks blocks;

  bool within_limits() const {
    // Where shared memory bounds a box, threads take their tiles in rounds. Teams cannot.
    const bool threads_loop = design_.shared_bytes > 0 && design_.team_size() == 1;
    return (threads_loop || busiest_ <= design_.threads) && busiest_ <= 64 * design_.threads &&
           (design_.shared_bytes == 0 || blocks.shared_bytes <= design_.shared_bytes);
  }

  /// For each plane.
  double cost() const {
    const int64_t per_box = blocks.boxes(1) * parts_;
    return (block_cost + traffic_) * static_cast<double>(per_box) /
           static_cast<double>(targets_[outer]);
  }

 private:
  AxisGeometry& along(int axis) { return blocks.geometry.axes[axis]; }

  void describe_axes() {
    Geometry& geometry = blocks.geometry;
    geometry.split_axis = design_.split_axis;
    geometry.team = make_divisor(design_.team_size());
    for (int a = depth; a < axis_count; ++a) {
      const Axis& axis = task_.axes[a];
      const bool is_split = a == design_.split_axis;
      if (is_split) {
        targets_[a] = 1;
        blocks.part_length = sources_[a];
        parts_ = ceil_div(reach(axis), sources_[a]);
      }
      const int64_t boxes = ceil_div(task_.targets(a), targets_[a]);
      if (is_split || boxes > 1) geometry.run_axis = a;
      if (!is_split) {
        sources_[a] =
            boxes == 1 ? task_.sources(a) : sources_for(axis, targets_[a], task_.backward);
      }
      along(a) = {.input = make_divisor(axis.input),
                  .output = make_divisor(axis.output),
                  .stride = make_divisor(axis.stride),
                  .dilation = make_divisor(axis.dilation),
                  .kernel = axis.kernel,
                  .before = axis.before,
                  .adaptive = axis.adaptive ? 1 : 0,
                  .counted_begin = task_.counts_padding ? -axis.before : 0,
                  .counted_end = axis.input + (task_.counts_padding ? axis.after : 0),
                  .box = targets_[a],
                  .boxes = make_divisor(boxes),
                  .team = make_divisor(design_.team[a])};
      targets_[a] = std::min(targets_[a], task_.targets(a));
    }
    along(outer).box = targets_[outer];
  }

  /// A few idle threads cost less than a warp whose two rows of 16-bit cells meet in the banks.
  bool gives_rows_a_warp(int64_t tiles) const {
    const bool is_plain =
        design_.unrolls_windows() && !design_.two_passes() && !design_.planes_first;
    return is_plain && design_.lanes_are_planes && design_.tile[width] == 1 && tiles > 24 &&
           tiles < warp;
  }

  void count_tiles() {
    Extents early{};
    Extents last{};
    for (int a = 0; a < axis_count; ++a) {
      const int64_t cells = a == design_.lane_axis() ? design_.lanes : design_.tile[a];
      const bool pooled = a != outer && a != channel;
      middle_[a] = design_.is_early[a] ? targets_[a] : sources_[a];
      early[a] = ceil_div(middle_[a], design_.is_early[a] || !pooled ? cells : 1);
      last[a] = ceil_div(targets_[a], design_.is_early[a] ? 1 : cells);
      if (a == width && gives_rows_a_warp(last[a])) last[a] = warp;
      along(a).early_tiles = make_divisor(design_.two_passes() ? early[a] : 1);
      along(a).tiles = make_divisor(last[a]);
    }
    blocks.tiles = product(last);
    busiest_ =
        std::max(blocks.tiles * design_.team_size(), design_.two_passes() ? product(early) : 0);
    const int64_t rounds = ceil_div(busiest_, design_.threads);
    blocks.geometry.threads = round_up(ceil_div(busiest_, rounds), warp);
  }

  /// The least pitch from `cells` up at which runs share no chunk, and lie as in global memory.
  int64_t padded_pitch(int64_t cells, int64_t global_pitch, int64_t element_bytes) const {
    const int64_t per_chunk = chunk_bytes / element_bytes;
    const int64_t period = blocks.geometry.congruence / element_bytes;
    int64_t pitch = cells + per_chunk - 1;
    pitch += (global_pitch - pitch) & (period - 1);
    // An odd number of chunks spreads rows over the banks.
    return period == per_chunk && pitch / per_chunk % 2 == 0 ? pitch + per_chunk : pitch;
  }

  /// Counts a buffer's traffic and, if it is staged, places it at `offset`. Returns its end.
  int64_t lay_out(int buffer, bool holds_sources, int64_t element_bytes, int64_t offset) {
    Geometry& geometry = blocks.geometry;
    const Extents& box = holds_sources ? sources_ : targets_;
    const int64_t runs = product(box, outer, geometry.run_axis);
    const int64_t run_bytes = product(box, geometry.run_axis) * element_bytes;
    const bool staged = holds_sources ? design_.stages_sources : design_.stages_targets;
    traffic_ += static_cast<double>(runs) *
                ((staged ? staged_run_cost : run_cost) + static_cast<double>(run_bytes));
    if (!staged) return offset;

    int64_t global_pitch = 1;
    int64_t cells = 1;
    for (int a = channel; a >= outer; --a) {
      if (a < geometry.run_axis && box[a] > 1) {
        cells = padded_pitch(cells, global_pitch, element_bytes);
        (holds_sources ? along(a).source_runs : along(a).target_runs) = make_divisor(box[a]);
      }
      along(a).pitch[buffer] = cells;
      cells *= box[a];
      if (a != outer) global_pitch *= holds_sources ? task_.sources(a) : task_.targets(a);
    }
    blocks.runs += runs;
    geometry.offset[buffer] = round_up(offset, geometry.congruence);
    geometry.chunks[buffer] = make_divisor(ceil_div(run_bytes, chunk_bytes) + 1);
    return geometry.offset[buffer] + round_up(cells * element_bytes, chunk_bytes) +
           geometry.congruence;
  }

  /// Such that threads, each with an odd tile of a row, carry on through the banks in the next row.
  int64_t padded_middle_width() {
    const int64_t tile = design_.tile[width];
    const int64_t step = design_.is_early[width] || task_.backward ? 1 : task_.axes[width].stride;
    const int64_t in_tiles = round_up(targets_[width], tile) * step;
    const int64_t padded = middle_[width] + ((in_tiles - middle_[width]) & (warp - 1));
    const bool pays = tile % 2 == 1 && 4 * padded <= 5 * middle_[width];
    return pays ? padded : middle_[width] | 1;
  }

  int64_t lay_out_middle(int64_t cell_bytes, int64_t offset) {
    blocks.geometry.offset[middle_buffer] = offset;
    if (design_.team_size() > 1) return offset + blocks.geometry.threads * cell_bytes;
    if (!design_.two_passes()) return offset;
    // The two arrays of a walk share pitches, which count cells. Otherwise lanes lie together.
    const bool walks = design_.method == Method::walk;
    const int64_t unit = walks ? cell_bytes / design_.lanes : 1;
    int64_t size = walks ? 1 : cell_bytes;
    for (int a = channel; a >= outer; --a) {
      const int64_t lanes = a == design_.lane_axis() && !walks ? design_.lanes : 1;
      along(a).pitch[middle_buffer] = size / lanes;
      size *= a == width && size * unit < line_bytes ? padded_middle_width() : middle_[a] / lanes;
    }
    return offset + round_up(size * unit, chunk_bytes);
  }

  void lay_out_buffers(int64_t middle_size) {
    const int64_t run = product(targets_, blocks.geometry.run_axis) * size_of(task_.dtype);
    blocks.geometry.congruence = design_.bulk && run >= long_run_bytes ? line_bytes : chunk_bytes;
    const bool has_winners = task_.labels != Label::none;
    const int64_t result_bytes = size_of(task_.result_dtype);
    int64_t first = lay_out_middle(middle_size, design_.bulk ? barrier_bytes : 0);
    if (task_.factor != 0) first = lay_out(old_buffer, false, result_bytes, first);

    int64_t read = lay_out(source_buffer, true, size_of(task_.dtype), first);
    if (has_winners && task_.backward)
      read = lay_out(winners_buffer, true, task_.winner_bytes, read);
    // After the early pass the sources are spent, and the targets take their place.
    int64_t written =
        lay_out(target_buffer, false, result_bytes, design_.two_passes() ? first : read);
    if (has_winners && !task_.backward) {
      written = lay_out(winners_buffer, false, task_.winner_bytes, written);
    }
    blocks.shared_bytes = std::max(read, written);
  }

  const Task& task_;
  const Design& design_;
  Extents targets_;
  Extents sources_;
  Extents middle_{};
  int64_t parts_ = 1;
  /// The threads that the busier pass could use.
  int64_t busiest_ = 0;
  double traffic_ = 0;
};

/// Finds the cheapest cut.
class Search {
 public:
  Search(const Task& task, const Design& design)
      : task_(task), design_(design), middle_size_(middle_bytes(task, design)) {
    for (int axis = 0; axis < axis_count; ++axis) {
      choices_[axis] = choices_along(axis);
      smallest_[axis] = choices_[axis].front();
    }
  }

  Blocks best() {
    try_sizes(channel, smallest_);
    return best_.value_or(Cut(task_, design_, middle_size_, smallest_).blocks);
  }

 private:
  std::vector<int64_t> choices_along(int axis) const {
    std::vector<int64_t> choices;
    if (axis == outer) {
      // More planes only pay when one leaves a block idle, and offsets must fit an Index.
      const int64_t step = design_.lanes_are_planes ? design_.lanes : 1;
      const int64_t cells =
          task_.inner() * task_.product([](const Axis& a) { return std::max(a.input, a.output); });
      for (int64_t count = 1; count == 1 || (count <= 4096 && cells <= (1 << 20) / count);
           count += 1 + count / 16) {
        choices.push_back(count * step);
      }
    } else if (axis == channel) {
      const int64_t room = design_.threads / design_.team_size() * design_.lanes;
      int64_t slice = design_.slice_bytes / size_of(task_.dtype);
      if (design_.team_size() > 1)
        slice = std::min(slice, room / (design_.lanes_are_planes ? design_.lanes : 1));
      // Channels that fill no whole sectors have no alignment to keep, so their slices are even.
      const bool is_ragged = task_.inner() * size_of(task_.dtype) % sector_bytes != 0;
      const int64_t step = design_.lanes_are_planes ? 1 : design_.lanes;
      for (; slice < task_.inner(); slice *= 2) {
        const int64_t even =
            round_up(ceil_div(task_.inner(), ceil_div(task_.inner(), slice)), step);
        choices.push_back(is_ragged ? even : slice);
      }
      choices.push_back(task_.inner());
    } else if (axis == design_.split_axis) {
      const int64_t cells = reach(task_.axes[axis]);
      choices = design_.stages_sources ? even_cuts(cells, 1) : std::vector{cells};
    } else {
      choices = even_cuts(task_.targets(axis), design_.tile[axis]);
    }
    return choices;
  }

  /// Tries every size of this axis and the ones before it. Says whether any was within the limits.
  bool try_sizes(int axis, Extents size) {
    if (axis < outer) return consider(Cut(task_, design_, middle_size_, size));
    bool any = false;
    for (const int64_t choice : choices_[axis]) {
      size[axis] = choice;
      if (!try_sizes(axis - 1, size)) break;
      any = true;
    }
    return any;
  }

  bool consider(const Cut& cut) {
    if (!cut.within_limits()) return false;
    if (!best_ || cut.cost() < least_cost_) {
      best_ = cut.blocks;
      least_cost_ = cut.cost();
    }
    return true;
  }

  const Task& task_;
  const Design& design_;
  int64_t middle_size_;
  std::array<std::vector<int64_t>, axis_count> choices_;
  Extents smallest_{};
  std::optional<Blocks> best_;
  double least_cost_ = 0;
};

}  // namespace

int64_t Blocks::boxes(int64_t planes) const {
  int64_t count = ceil_div(planes, geometry.axes[outer].box);
  for (const AxisGeometry& axis : geometry.axes) count *= axis.boxes.value;
  return count;
}

Blocks cut_into_blocks(const Task& task, const Design& design) {
  return Search(task, design).best();
}

int64_t middle_bytes(const Task& task, const Design& design) {
  const int64_t value = task.dtype == DType::f64 ? 8 : 4;
  if (design.method == Method::walk) return (value + 1) * design.lanes;
  if (task.kind == PoolKind::lp) return 16 * design.lanes;
  const bool has_taps = task.labels != Label::none;
  if (design.paired) return (has_taps ? 4 : 2) * design.lanes;
  return (has_taps ? 2 * std::max<int64_t>(value, task.needs_64_bits() ? 8 : 4) : value) *
         design.lanes;
}

}  // namespace tarn::cuda::pool
