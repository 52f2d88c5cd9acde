// Picks what each thread of a design does. The numbers come from timing many variants on an H200.

#include "backends/cuda/pool/blocks.hpp"
#include "backends/cuda/pool/traits.hpp"

namespace tarn::cuda::pool {
namespace {

/// The longest code for a tile, in loads. More would take too long to compile, the more so when
/// each load needs its own address and checks.
constexpr int64_t most_loads = 144;
constexpr int64_t most_loads_at_any_size = 64;

/// A block stages a window of up to this size whole, rather than share it with others.
constexpr int64_t largest_window_bytes = 56 * kib;

// Tiles, in windows. Threads lie along the width, so tiles reach down, or else have an odd width,
// which keeps neighbours in different banks of shared memory.

Extents tile_of(int64_t deep, int64_t high, int64_t wide) { return {1, deep, high, wide, 1}; }

bool is_deep(const Task& task) { return task.axes[depth].kernel > task.axes[depth].stride; }

/// Labels and gradients take more code for each window, and so longer to compile.
Extents deep_tile(const Task& task) {
  return tile_of(2, task.labels == Label::none && !task.backward ? 4 : 2, 1);
}

/// These windows share no cells, so a thread takes only enough of them to keep 32 bytes in flight.
Extents folded_tile(const Task& task) {
  const int64_t window_bytes = task.product(&Axis::kernel) * task.inner() * size_of(task.dtype);
  const int64_t windows = ceil_div(32, window_bytes);
  return task.rank == 1 ? tile_of(1, 1, std::max<int64_t>(windows, 2)) : tile_of(1, windows, 1);
}

Extents vector_tile(const Design& design, const Task& task) {
  if (task.folds_lanes()) return folded_tile(task);
  const int64_t along = !is_strided(task) ? 4 : design.gathers() ? 1 : 2;
  if (task.rank == 1) return tile_of(1, 1, along);
  if (is_strided(task)) return tile_of(1, along, 1);
  if (is_dilated(task.axes[width])) return tile_of(1, design.gathers() ? 4 : 8, 1);
  return is_deep(task) ? deep_tile(task) : tile_of(1, 4, 2);
}

Extents staged_tile(const Design& design, const Task& task) {
  if (task.rank == 1) return tile_of(1, 1, is_strided(task) ? 3 : 7);
  if (is_deep(task)) return deep_tile(task);
  if (is_strided(task)) {
    const int64_t stride = std::max<int64_t>(task.axes[height].stride, 2);
    return tile_of(1, (design.gathers() ? 8 : 16) / stride, 1);
  }
  const bool reaches_far =
      task.any(is_dilated) ? design.lanes_are_planes : design.slides() && task.inner() == 1;
  return tile_of(1, reaches_far ? 14 : 8, 1);
}

/// A walk visits the windows on its rim too, so its length grows with them.
Extents walk_tile(const Task& task) {
  Extents tile = is_deep(task) ? tile_of(8, 4, 1) : tile_of(1, 15, 9);
  const int walked = outermost_pooled(task);
  const Axis& axis = task.axes[walked];
  tile[walked] = std::max(tile[walked], (std::min<int64_t>(axis.kernel, 31) / axis.stride) | 1);
  return tile;
}

Extents wanted_tile(const Design& design, const Task& task) {
  if (design.method == Method::separable)
    return is_deep(task) ? tile_of(2, 4, 7) : tile_of(1, 8, 7);
  if (design.method == Method::walk) return walk_tile(task);
  return design.is_staged() && !task.folds_lanes() ? staged_tile(design, task)
                                                   : vector_tile(design, task);
}

/// The length of a tile's code in the longer pass, in loads.
int64_t count_loads(const Design& design, const Task& task) {
  std::array<int64_t, 2> loads{1, 1};
  int64_t shares = design.gathers() ? design.lanes : 0;
  for (const int a : pooled_axes) {
    if (design.walks_along(a)) continue;
    const Axis& axis = task.axes[a];
    const int64_t cells = design.tile[a];
    // Of a long window, only both ends and one round of the loop take code.
    const int64_t span = std::min<int64_t>(axis.span(), int64_t{3} * most_unrolled_taps);
    const int64_t slid =
        cells == 1 ? std::min(axis.kernel, span) : (cells - 1) * axis.stride + span;
    // A gathered cell takes about as much code as a load, and so do four shares of a gradient.
    const int64_t gathered = std::max((cells + axis.span() - 2) / axis.stride + 1, cells);
    loads[design.is_early[a] ? 0 : 1] *= design.slides() ? slid : gathered;
    if (!design.is_early[a]) shares *= cells * axis.kernel / axis.stride;
  }
  return std::max({loads[0], loads[1], shares / 4});
}

void shrink_tile(Design& design, const Task& task, int64_t loads) {
  for (const int a : {depth, width, height}) {
    if (design.walks_along(a)) continue;
    const int64_t step = design.tile_step(task, a);
    while (design.tile[a] > step && count_loads(design, task) > loads) design.tile[a] -= step;
  }
}

void choose_tile(Design& design, const Task& task) {
  if (design.method == Method::walk) design.is_early[outermost_pooled(task)] = true;
  if (design.method == Method::separable) {
    // Ties need rows first. Columns first spare the second pass the rows above and below.
    const bool rows_first = task.labels != Label::none || !design.is_staged();
    design.is_early = {false, !rows_first, !rows_first, rows_first, false};
  }
  const Extents wanted = wanted_tile(design, task);
  for (const int a : pooled_axes) {
    const Axis& axis = task.axes[a];
    const bool shares = design.slides() && is_wide(axis);
    // Two passes of long runs would take too long to compile. A run is odd, for the banks' sake.
    const int64_t cells = most_unrolled_taps / (design.two_passes() && is_long(axis) ? 2 : 1);
    if (shares) design.run[a] = (std::min(axis.kernel, cells / axis.stride) - 1) | 1;
    if (!task.is_unit(a)) design.tile[a] = design.tile_step(task, a) * (shares ? 1 : wanted[a]);
  }
  shrink_tile(design, task, most_loads);
}

void choose_strip(Design& design, const Task& task) {
  const Axis& row = task.axes[width];
  if (task.kind == PoolKind::lp || is_dilated(row)) return;
  // Uneven bins take long to find, and a long strip finds them less often.
  const bool has_bins = design.is_staged() && task.kind == PoolKind::average && row.adaptive;
  design.tile[width] = has_bins ? 13 : 5;
}

/// A strip of windows shares the work of finding its place.
void choose_scattered_strip(Design& design, const Task& task) {
  const int axis = task.rank > 1 ? height : width;
  design.is_early[axis] = true;
  design.run[axis] = design.tile[axis] = 4;
}

/// Gives each thread of `loop` a fair number of cells, and lets blocks share a large window.
void choose_team(Design& design, const Task& task) {
  const int64_t size = size_of(task.dtype);
  const bool staged = design.stages_sources;
  const Axis& row = task.axes[width];
  const int64_t planes = design.lanes_are_planes ? design.lanes : 1;
  const int64_t channels = std::min(task.inner(), design.slice_bytes / size);
  const int64_t room = design.threads / (channels * planes / design.lanes);

  // Windows that start a multiple of many words apart would meet in the banks of shared memory.
  const bool may_collide = staged && task.inner() == 1 && !row.adaptive;
  const int64_t pitch = row.output == 1 ? row.input : row.stride;
  const int64_t to_part_banks = may_collide ? std::gcd(pitch, 128 / size) * size / 8 : 1;

  const int64_t cells = task.product(covered);
  const int64_t work = cells / covered(row) * std::max<int64_t>(covered(row), loop_batch / 2);
  // Vectors of one row are read best by neighbouring threads.
  const int64_t least_across =
      task.folds_lanes() ? std::min<int64_t>(row.kernel / 2, 8) : to_part_banks;
  const int64_t wanted = std::max(work / (staged ? 64 : 12), std::min<int64_t>(least_across, 8));
  const int64_t most_across = std::max(least_across, 2 * ceil_div(covered(row), loop_batch) - 1);
  int64_t left = power_of_two_in(std::min(room, wanted));
  for (const int axis : {width, height, depth}) {
    const int64_t most = axis == width ? most_across : covered(task.axes[axis]);
    design.team[axis] = std::min(left, power_of_two_in(most));
    left /= design.team[axis];
  }

  const int64_t fitting = largest_window_bytes / (channels * planes * size);
  if (staged ? task.product(reach) <= fitting : cells <= 32 * design.team_size()) return;
  design.split_axis = width;
  for (const int axis : {height, depth}) {
    const int64_t enough = std::min<int64_t>(16, reach(task.axes[design.split_axis]));
    if (reach(task.axes[axis]) >= enough) design.split_axis = axis;
  }
}

}  // namespace

void share_among_threads(Design& design, const Task& task) {
  if (design.unrolls_windows()) choose_tile(design, task);
  if (design.method == Method::spread) choose_strip(design, task);
  if (design.scatters()) choose_scattered_strip(design, task);
  if (design.method == Method::loop) choose_team(design, task);
}

Design for_any_size(Design design, const Task& task) {
  if (design.unrolls_windows()) shrink_tile(design, task, most_loads_at_any_size);
  return design;
}

bool is_viable(const Design& design, const Task& task, const Gpu& gpu) {
  return (!design.unrolls_windows() || count_loads(design, task) <= most_loads) &&
         cut_into_blocks(task, design).shared.bytes <= gpu.shared_bytes;
}

}  // namespace tarn::cuda::pool
