// Adjusts a design to one image size.

#include <numeric>

#include "backends/cuda/pool/blocks.hpp"

namespace tarn::cuda::pool {
namespace {

/// The tile, up to the design's, that does the least work along an axis. Each tile pays for its
/// rim, and one that divides the axis needs fewer checks.
int64_t even_tile(const Design& design, const Task& task, int axis) {
  const int64_t extent = task.targets(axis);
  const int64_t most = design.tile[axis];
  const int64_t step = design.tile_step(task, axis);
  if (extent <= most) return design.gathers() ? round_up(extent, step) : extent;

  const Axis& windows = task.axes[axis];
  const int64_t rim = design.unrolls_windows() ? 2 * windows.span() / windows.stride : 4;
  const auto cost = [&](int64_t tile) {
    return ceil_div(extent, tile) * (tile + rim) * (extent % tile == 0 ? 9 : 10);
  };
  const bool stays_odd = axis == width && design.is_staged();
  int64_t best = most;
  for (int64_t tile = most; 2 * tile > most; tile -= (stays_odd ? 2 : 1) * step) {
    if (cost(tile) < cost(best)) best = tile;
  }
  return best;
}

/// Where a thread takes a whole row or column, the compiler knows which cells are padding.
void take_whole_lines(Design& design, const Task& task) {
  for (const int axis : {height, width}) {
    const int64_t step = design.gathers() ? design.tile_step(task, axis) : 1;
    design.tile[axis] = round_up(task.targets(axis), step);
  }
  if (design.is_staged()) {
    design.threads = 128;
    design.shared_bytes = 24 * kib;
  } else if (design.slides()) {
    design.slice_bytes = 128;
  }
}

/// Threads within one small plane meet in the banks of shared memory. Across planes they may not.
bool suits_planes_first(const Design& design, const Task& task) {
  const int64_t plane_bytes = task.product(&Axis::input) * size_of(task.dtype);
  const bool is_uneven = design.method == Method::loop
                             ? design.team_size() == 1
                             : design.method == Method::tile && task.axes[width].stride > 2;
  return is_uneven && design.lanes_are_planes && task.product(&Axis::output) > 1 &&
         plane_bytes <= kib && std::gcd(plane_bytes * design.lanes / 4, warp) <= 2;
}

/// The contiguous runs that one block copies to or from shared memory.
int64_t staged_runs(const Design& design, const Task& task) {
  const Box box = cut_into_blocks(task, design).box;
  int64_t runs = 0;
  for (const Operand& operand : operands_of(task, design))
    runs += operand.is_staged ? operand.runs(box) : 0;
  return runs;
}

}  // namespace

Design fitted(const Design& general, const Task& task, const Gpu& gpu) {
  Design design = general;
  // The tiles of a scatter decide which gradients are added first.
  if (design.scatters()) return tuned(design, task, gpu);
  for (const int axis : pooled_axes) design.tile[axis] = even_tile(general, task, axis);
  if (design.two_passes() && task.rank == 2 &&
      std::max(task.targets(height), task.targets(width)) <= 20) {
    take_whole_lines(design, task);
  }
  if (suits_planes_first(design, task)) {
    design.planes_first = design.stages_targets = true;
    design.threads = 256;
    design.shared_bytes = 36 * kib;
  }
  // The copy engine starts one run after another, so threads move many short ones sooner.
  if (design.bulk && staged_runs(design, task) > 40 && design.split_axis == outer)
    design.bulk = false;
  return tuned(is_viable(design, task, gpu) ? design : general, task, gpu);
}

}  // namespace tarn::cuda::pool
