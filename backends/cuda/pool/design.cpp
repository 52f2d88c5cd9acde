// The numbers here come from timing many variants on Hopper GPUs.

#include "backends/cuda/pool/design.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/pool/blocks.hpp"

namespace tarn::cuda::pool {
namespace {

constexpr int64_t kib = 1024;

/// The most loads in an unrolled tile. More would take too long to compile.
constexpr int64_t most_loads = 144;

int64_t power_of_two_in(int64_t number) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(number, 1))));
}

/// Whether van Herk's method applies and pays.
bool is_wide(const Axis& axis) {
  return axis.kernel >= 5 && axis.stride == 1 && axis.dilation == 1;
}

int outermost_pooled(const Task& task) {
  return task.axes[depth].kernel > 1 ? depth : task.axes[height].kernel > 1 ? height : width;
}

/// Whether the windows have a modest and constant shape, and none is empty.
bool can_unroll(const Task& task) {
  const auto is_irregular = [](const Axis& axis) {
    return axis.adaptive || axis.stride > 8 || axis.span() > (is_wide(axis) ? 112 : 32) ||
           axis.dilation > axis.input || axis.window(0).count == 0 ||
           axis.window(axis.output - 1).count == 0;
  };
  // Global and adaptive pooling give these, in another length for each image size.
  const auto is_long_bin = [](const Axis& axis) {
    return axis.kernel == axis.stride && axis.before == 0 &&
           axis.kernel > (axis.output == 1 ? 1 : 4);
  };
  return task.kind != PoolKind::lp && !task.any(is_irregular) && !task.any(is_long_bin);
}

Method general_method(const Task& task) { return task.backward ? Method::spread : Method::loop; }

Method choose_method(const Task& task) {
  if (!can_unroll(task)) return general_method(task);
  const int64_t taps = task.product(&Axis::kernel);
  const int64_t step = task.product(&Axis::stride);
  if (!task.backward || (task.kind == PoolKind::average && step == 1)) {
    const int64_t row = task.axes[width].kernel;
    const bool is_large = taps > 27 || (taps > 16 && task.any(is_wide));
    return is_large && row > 1 && taps > row ? Method::separable : Method::tile;
  }
  const Axis& outermost = task.axes[outermost_pooled(task)];
  const bool can_walk = task.labels == Label::tap && outermost.dilation == 1;
  return can_walk && taps > 12 * step && outermost.kernel > outermost.stride ? Method::walk
                                                                             : Method::gather;
}

/// Channels that come in vectors are read where they lie. Anything else is staged, because only so
/// do odd widths and strides still reach global memory in whole chunks.
void choose_lanes(Design& design, const Task& task, const Gpu& gpu) {
  const int64_t size = size_of(task.dtype);
  const int64_t vector = std::gcd(task.inner(), chunk_bytes / size);
  const bool has_passes = design.method == Method::separable || design.method == Method::walk;
  if (vector > 1 && vector * size >= 8) {
    // Longer lines of cells in registers leave room for fewer lanes.
    const bool overlaps =
        design.unrolls_windows() && task.product(&Axis::kernel) > 4 * task.product(&Axis::stride);
    const bool long_lines = has_passes || (design.slides() && task.any(is_wide));
    design.lanes = std::min(vector, long_lines ? ceil_div(4, size) : overlaps ? 4 : vector);
    return;
  }
  design.stages_sources = true;
  design.stages_targets = design.method != Method::loop;
  design.bulk = gpu.architecture >= 90;
  design.lanes = vector;
  if (vector > 1 || task.planes() == 1) return;
  // Planes share the work of finding windows, and two maxima of 16 bits share an instruction.
  const bool long_sums = task.kind == PoolKind::average && task.any(is_wide);
  if (size == 2 && !long_sums) design.lanes = 2;
  if (design.method == Method::spread && task.product(&Axis::output) > 1) {
    design.lanes = task.inner() * task.product(&Axis::input) * size <= 9 * kib ? 4 : 2;
  }
  design.lanes_are_planes = design.lanes > 1;
}

void choose_block(Design& design) {
  const bool staged = design.stages_sources;
  if (design.method == Method::separable || design.method == Method::walk) {
    design.threads = staged ? 384 : 512;
    design.shared_bytes = 56 * kib;
    design.slice_bytes = 64;
  } else if (design.method == Method::loop) {
    design.threads = 256;
    design.shared_bytes = staged ? 32 * kib : 0;
    design.slice_bytes = 256;
  } else {
    design.threads = staged ? 256 : 128;
    design.shared_bytes = staged ? 44 * kib : 0;
  }
}

/// The loads of a tile in the pass with the most.
int64_t count_loads(const Design& design, const Task& task) {
  std::array<int64_t, 2> loads{1, 1};
  for (const int a : pooled_axes) {
    const Axis& axis = task.axes[a];
    const int64_t cells = design.tile[a];
    const int64_t slid = cells == 1 ? axis.kernel : (cells - 1) * axis.stride + axis.span();
    // A gathered cell costs about as much code as a load.
    const int64_t gathered = std::max((cells + axis.span() - 2) / axis.stride + 1, cells);
    loads[design.is_early[a] ? 0 : 1] *= design.slides() ? slid : gathered;
  }
  return std::max(loads[0], loads[1]);
}

/// Tiles are multiples of this.
int64_t tile_step(const Design& design, const Task& task, int axis) {
  return design.gathers() && !design.is_early[axis] ? task.axes[axis].stride : design.run[axis];
}

/// In windows. Threads lie along the width, so tiles reach down, or else have an odd width, which
/// keeps neighbours in different banks of shared memory.
Extents wanted_tile(const Design& design, const Task& task) {
  const bool strided = task.product(&Axis::stride) > 1;
  const int64_t deep = task.axes[depth].kernel > task.axes[depth].stride ? 2 : 1;
  if (design.method == Method::separable) return {1, deep, deep > 1 ? 4 : 7, 7, 1};
  if (design.method == Method::walk) {
    return design.is_early[depth] ? Extents{1, 8, 4, 1, 1} : Extents{1, 1, 15, 9, 1};
  }
  if (design.stages_sources) {
    if (task.rank == 1) return {1, 1, 1, strided ? 3 : 7, 1};
    return {1, deep, deep > 1 ? 4 : strided ? 7 : 14, 1, 1};
  }
  const int64_t along = !strided ? 4 : design.gathers() ? 1 : 2;
  if (task.rank == 1) return {1, 1, 1, along, 1};
  if (strided) return {1, 1, along, 1, 1};
  return task.axes[width].dilation > 1 ? Extents{1, 1, 8, 1, 1}
                                       : Extents{1, deep, along / deep, 2, 1};
}

void choose_tile(Design& design, const Task& task) {
  if (design.method == Method::walk) design.is_early[outermost_pooled(task)] = true;
  if (design.method == Method::separable) {
    // Only ties need rows first. Columns first leave the rows above and below out of the rest.
    const bool rows_first = task.labels != Label::none || !design.stages_sources;
    design.is_early = {false, !rows_first, !rows_first, rows_first, false};
  }
  const Extents wanted = wanted_tile(design, task);
  for (const int a : pooled_axes) {
    const Axis& axis = task.axes[a];
    const bool shares = design.slides() && is_wide(axis);
    // An odd run, for the sake of the banks.
    if (shares) design.run[a] = std::min<int64_t>(31, axis.kernel - 1 + axis.kernel % 2);
    design.tile[a] = task.is_unit(a) ? 1 : tile_step(design, task, a) * (shares ? 1 : wanted[a]);
  }
  for (const int a : {depth, width, height}) {
    const int64_t step = tile_step(design, task, a);
    while (design.tile[a] > step && count_loads(design, task) > most_loads) design.tile[a] -= step;
  }
}

/// Gives each thread of `loop` a fair number of cells, and shares large windows among blocks.
void choose_team(Design& design, const Task& task) {
  const int64_t size = size_of(task.dtype);
  const bool staged = design.stages_sources;
  const Axis& row = task.axes[width];
  const int64_t channels = std::min(task.inner(), design.slice_bytes / size);
  const int64_t room = design.threads / (channels / (design.lanes_are_planes ? 1 : design.lanes));

  // Windows that start a multiple of many words apart would meet in the banks of shared memory.
  const bool may_collide = staged && task.inner() == 1 && !row.adaptive;
  const int64_t pitch = row.output == 1 ? row.input : row.stride;
  const int64_t to_part_banks = may_collide ? std::gcd(pitch, 128 / size) * size / 8 : 1;

  const int64_t cells = task.product(covered);
  const int64_t slots = cells / covered(row) * std::max<int64_t>(covered(row), loop_batch / 2);
  const int64_t wanted = std::max(slots / (staged                  ? 64
                                           : covered(row) == cells ? 32
                                                                   : 16),
                                  std::min<int64_t>(to_part_banks, 8));
  int64_t left = power_of_two_in(std::min(room, wanted));
  for (const int axis : {width, height, depth}) {
    const int64_t across = std::max(to_part_banks, 2 * ceil_div(covered(row), loop_batch) - 1);
    design.team[axis] =
        std::min(left, power_of_two_in(axis == width ? across : covered(task.axes[axis])));
    left /= design.team[axis];
  }

  const int64_t fitting =
      design.shared_bytes / (channels * size * (design.lanes_are_planes ? design.lanes : 1));
  if (staged ? task.product(reach) <= fitting : cells <= 64 * design.team_size()) return;
  design.split_axis = width;
  for (const int axis : {height, depth}) {
    const int64_t enough = std::min<int64_t>(16, reach(task.axes[design.split_axis]));
    if (reach(task.axes[axis]) >= enough) design.split_axis = axis;
  }
}

Design design_for(Method method, const Task& task, const Gpu& gpu, bool plain) {
  Design design{.method = method};
  if (!plain) choose_lanes(design, task, gpu);
  const bool taps_fit_16_bits =
      design.slides() || (method == Method::loop && task.labels != Label::index);
  design.paired = task.kind == PoolKind::max && size_of(task.dtype) == 2 && design.lanes % 2 == 0 &&
                  taps_fit_16_bits && gpu.architecture >= (task.dtype == DType::f16 ? 80 : 90);
  choose_block(design);
  if (design.unrolls_windows()) choose_tile(design, task);
  if (method == Method::loop) choose_team(design, task);
  if (method == Method::spread && !plain && task.axes[width].dilation == 1) {
    design.tile[width] = design.stages_targets ? 13 : 5;
  }
  return design;
}

bool is_viable(const Design& design, const Task& task, const Gpu& gpu) {
  return (!design.unrolls_windows() || count_loads(design, task) <= most_loads) &&
         cut_into_blocks(task, design).shared_bytes <= gpu.shared_bytes;
}

}  // namespace

std::string Design::name(const Task& task) const {
  constexpr std::array names{"tile", "separable", "loop", "gather", "walk", "spread"};
  return names.at(static_cast<int>(method)) +
         std::string(slides() && task.backward ? "_backward" : "") +
         (stages_sources || stages_targets ? "_staged" : "");
}

Design choose(const Task& task, const Gpu& gpu) {
  if (task.kind != PoolKind::lp) {
    for (const Method method : {choose_method(task), general_method(task)}) {
      const Design design = design_for(method, task, gpu, false);
      if (is_viable(design, task, gpu)) return design;
    }
  }
  return design_for(general_method(task), task, gpu, true);
}

Design fitted(const Design& general, const Task& task, const Gpu& gpu) {
  Design design = general;
  // Where a thread can take a whole line, the compiler knows which cells are padding.
  const bool whole_lines = design.two_passes() && task.rank == 2 && task.targets(height) <= 20 &&
                           task.targets(width) <= 20;
  for (const int axis : pooled_axes) {
    const int64_t extent = task.targets(axis);
    const int64_t step = tile_step(design, task, axis);
    int64_t& tile = design.tile[axis];
    if (whole_lines || extent <= tile) {
      tile = design.gathers() ? round_up(extent, step) : extent;
    } else {
      const int64_t windows = ceil_div(ceil_div(extent, ceil_div(extent, tile)), step);
      tile = std::min(tile, (axis == width ? windows | 1 : windows) * step);
    }
  }
  if (whole_lines && design.stages_sources) {
    design.threads = 128;
    design.shared_bytes = 24 * kib;
  }
  return is_viable(design, task, gpu) ? design : general;
}

}  // namespace tarn::cuda::pool
