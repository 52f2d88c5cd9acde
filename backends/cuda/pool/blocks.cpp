#include "backends/cuda/pool/blocks.hpp"

#include <algorithm>
#include <optional>

namespace tarn::cuda::pool {
namespace {

/// What it costs, in bytes moved, to start a block, and a contiguous run in place or staged.
constexpr double block_cost = 2048;
constexpr double run_cost = 48;
constexpr double staged_run_cost = 384;

/// The most that a box of several planes may have.
constexpr int64_t most_planes = 4096;
constexpr int64_t most_cells_in_planes = 1 << 20;

/// Global memory moves in pieces of this size.
constexpr int64_t sector_bytes = 32;

/// Where shared memory bounds a box, threads take their tiles in so many rounds. Teams cannot, and
/// a scatter must take all the windows over its box, however large they are.
int64_t most_rounds(const Design& design) {
  if (design.shared_bytes == 0 || design.team_size() > 1) return 1;
  return design.scatters() ? 1 << 16 : 64;
}

// The sizes that a box may have along each axis, rising.

using Sizes = std::vector<int64_t>;

/// Multiples of `step` that each cut `extent` into nearly equal pieces.
Sizes even_cuts(int64_t extent, int64_t step) {
  const int64_t steps = ceil_div(extent, step);
  Sizes cuts;
  for (int64_t most = 1; cuts.empty() || cuts.back() < extent; most += 1 + most / 8) {
    const int64_t cut = ceil_div(steps, ceil_div(steps, most)) * step;
    if (cuts.empty() || cut > cuts.back()) cuts.push_back(cut);
  }
  return cuts;
}

/// More planes only pay when one leaves a block idle, and offsets must fit an Index.
Sizes plane_counts(const Task& task, const Design& design) {
  const int64_t step = design.lanes_are_planes ? design.lanes : 1;
  const int64_t cells =
      task.inner() * task.product([](const Axis& a) { return std::max(a.input, a.output); });
  Sizes counts{step};
  for (int64_t count = 2; count <= most_planes && cells <= most_cells_in_planes / count;
       count += 1 + count / 16)
    counts.push_back(count * step);
  return counts;
}

Sizes channel_slices(const Task& task, const Design& design) {
  const int64_t step = design.lanes_are_planes ? 1 : design.lanes;
  int64_t slice = design.slice_bytes / size_of(task.dtype);
  if (design.team_size() > 1) slice = std::min(slice, design.threads / design.team_size() * step);
  // Channels that fill no whole sectors have no alignment to keep, so their slices are even.
  const bool is_ragged = task.inner() * size_of(task.dtype) % sector_bytes != 0;
  Sizes slices;
  for (; slice < task.inner(); slice *= 2) {
    const int64_t even = round_up(ceil_div(task.inner(), ceil_div(task.inner(), slice)), step);
    slices.push_back(is_ragged ? even : slice);
  }
  slices.push_back(task.inner());
  return slices;
}

Sizes sizes_along(int axis, const Task& task, const Design& design) {
  if (axis == outer) return plane_counts(task, design);
  if (axis == channel) return channel_slices(task, design);
  if (axis != design.split_axis)
    return even_cuts(task.targets(axis), design.scatters() ? 1 : design.tile[axis]);
  const int64_t cells = reach(task.axes[axis]);
  return design.stages_sources ? even_cuts(cells, 1) : Sizes{cells};
}

class Search {
 public:
  Search(const Task& task, const Design& design)
      : task_(task), design_(design), operands_(operands_of(task, design)) {
    for (int axis = 0; axis < axis_count; ++axis) sizes_[axis] = sizes_along(axis, task, design);
  }

  Blocks cheapest() {
    Extents smallest{};
    for (int axis = 0; axis < axis_count; ++axis) smallest[axis] = sizes_[axis].front();
    try_sizes(channel, smallest);
    return best_.value_or(blocks_of(smallest));
  }

 private:
  Blocks blocks_of(const Extents& size) const {
    const Box box(task_, design_, size);
    const Workers workers(design_, box);
    return {box, workers, SharedMemory(task_, design_, operands_, box, workers.threads)};
  }

  bool is_within_limits(const Blocks& blocks) const {
    return blocks.workers.wanted <= most_rounds(design_) * design_.threads &&
           (design_.shared_bytes == 0 || blocks.shared.bytes <= design_.shared_bytes);
  }

  double cost_of_a_plane(const Blocks& blocks) const {
    const Box& box = blocks.box;
    // What a scatter's threads cannot hold, they load twice.
    const int64_t rounds = ceil_div(blocks.workers.wanted, blocks.workers.threads);
    const double visits = design_.scatters() ? 2 - 1 / static_cast<double>(rounds) : 1;
    double cost = block_cost;
    for (const Operand& operand : operands_) {
      cost += (operand.holds_sources ? visits : 1) * static_cast<double>(operand.runs(box)) *
              ((operand.is_staged ? staged_run_cost : run_cost) +
               static_cast<double>(operand.run_bytes(box)));
    }
    return cost * static_cast<double>(blocks.boxes(1) * box.parts) /
           static_cast<double>(box.targets[outer]);
  }

  /// Tries every size of this axis and the ones before it. Says whether any was within the limits.
  bool try_sizes(int axis, Extents size) {
    if (axis < outer) return consider(blocks_of(size));
    bool any = false;
    for (const int64_t choice : sizes_[axis]) {
      size[axis] = choice;
      if (!try_sizes(axis - 1, size)) break;
      any = true;
    }
    return any;
  }

  bool consider(const Blocks& blocks) {
    if (!is_within_limits(blocks)) return false;
    if (const double cost = cost_of_a_plane(blocks); !best_ || cost < least_cost_) {
      best_ = blocks;
      least_cost_ = cost;
    }
    return true;
  }

  const Task& task_;
  const Design& design_;
  std::vector<Operand> operands_;
  std::array<Sizes, axis_count> sizes_;
  std::optional<Blocks> best_;
  double least_cost_ = 0;
};

}  // namespace

Blocks cut_into_blocks(const Task& task, const Design& design) {
  return Search(task, design).cheapest();
}

}  // namespace tarn::cuda::pool
