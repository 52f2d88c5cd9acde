// Picks the kernel and the tile. The numbers come from timing many variants on an H200.

#include "backends/cuda/pool/design.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/pool/blocks.hpp"

namespace tarn::cuda::pool {
namespace {

/// The longest code for a tile, in loads. More would take too long to compile, the more so when
/// each load needs its own address and checks.
constexpr int64_t most_loads = 144;
constexpr int64_t most_loads_at_any_size = 40;

/// A walk keeps the tap within a row in one byte, and divides by their number in 32 bits.
constexpr int64_t most_taps_in_walked_row = 144;

/// A block stages a window of up to this size whole, rather than share it with others.
constexpr int64_t largest_window_bytes = 56 * kib;

int64_t power_of_two_in(int64_t number) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(number, 1))));
}

/// Whether van Herk's method applies and pays.
bool is_wide(const Axis& axis) {
  return axis.kernel >= 5 && axis.stride == 1 && axis.dilation == 1 && !axis.adaptive;
}

bool is_dilated(const Axis& axis) { return axis.dilation > 1; }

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
    const int64_t longest_short = axis.output == 1 ? 1 : 4;
    return axis.kernel == axis.stride && axis.before == 0 && axis.kernel > longest_short;
  };
  return !task.any(is_irregular) && !task.any(is_long_bin);
}

Method general_method(const Task& task) { return task.backward ? Method::spread : Method::loop; }

Method choose_method(const Task& task) {
  if (!can_unroll(task)) return general_method(task);
  const int64_t taps = task.product(&Axis::kernel);
  const int64_t step = task.product(&Axis::stride);
  // At stride 1, the gradient of an average is a sliding sum too.
  if (!task.backward || (task.kind == PoolKind::average && step == 1)) {
    const int64_t row = task.axes[width].kernel;
    const bool is_large = taps > 27 || (taps > 16 && task.any(is_wide));
    return is_large && row > 1 && taps > row ? Method::separable : Method::tile;
  }
  const Axis& walked = task.axes[outermost_pooled(task)];
  const bool can_walk = task.labels == Label::tap && !is_dilated(walked) &&
                        walked.kernel > walked.stride &&
                        taps / walked.kernel <= most_taps_in_walked_row;
  return can_walk && taps > 12 * step ? Method::walk : Method::gather;
}

/// Whether the lines of two passes fit 64 registers.
bool has_light_passes(const Task& task) {
  return task.rank < 3 && task.dtype != DType::f64 &&
         !task.any([](const Axis& axis) { return axis.kernel > 16; });
}

/// Channels that come in vectors are used where they lie.
void use_vectors(Design& design, const Task& task, int64_t vector) {
  // The more cells a thread holds, the fewer lanes fit its registers.
  const int64_t size = size_of(task.dtype);
  const bool holds_lines = design.two_passes() || (design.slides() && task.any(is_wide));
  const bool holds_many = design.unrolls_windows()
                              ? task.product(&Axis::kernel) > 4 * task.product(&Axis::stride)
                              : design.method == Method::loop;
  const bool walks_deep = design.method == Method::walk && outermost_pooled(task) == depth;
  const int64_t line_lanes = ceil_div(walks_deep ? 8 : 4, size);
  design.lanes = std::min(vector, holds_lines                            ? line_lanes
                                  : holds_many || task.winner_bytes == 8 ? 4
                                                                         : vector);
  if (design.gathers())
    design.lanes = std::min(design.lanes, power_of_two_in(96 / task.product(&Axis::stride)));

  if (design.two_passes()) {
    design.threads = 512;
    design.shared_bytes = 56 * kib;
    if (has_light_passes(task)) design.registers = 64;
    // A walk reads its winners in whole sectors.
    design.slice_bytes = design.method == Method::walk ? 32 * size : 64;
  } else if (design.method == Method::loop) {
    design.slice_bytes = 512;
  } else {
    design.threads = 128;
  }
}

/// Whether a pass down the columns comes first, and reads each row about twice.
bool is_tall(const Design& design, const Task& task) {
  return design.method == Method::separable && task.labels == Label::none &&
         task.axes[height].kernel > 15;
}

/// Planes share the work of finding windows, and two maxima of 16 bits share an instruction.
int64_t count_plane_lanes(const Design& design, const Task& task) {
  const int64_t size = size_of(task.dtype);
  if (design.method == Method::spread) return 8 / size;
  // Long lines leave no room for a second plane.
  const bool is_long =
      design.method == Method::loop
          ? task.product(covered) > 4096
          : is_tall(design, task) || (design.slides() && task.rank == 1 && task.any(is_wide));
  return size == 2 && !is_long ? 2 : 1;
}

void limit_staged_block(Design& design, const Task& task) {
  const bool is_double = task.dtype == DType::f64;
  if (is_tall(design, task)) {
    design.threads = 384;
    design.shared_bytes = 110 * kib;
    design.registers = is_double ? 160 : 80;
  } else if (design.two_passes()) {
    design.shared_bytes = (task.labels == Label::none ? 48 : 72) * kib;
    if (has_light_passes(task)) design.registers = 64;
  } else if (design.method == Method::loop) {
    design.shared_bytes = 32 * kib;
    design.slice_bytes = 512;
  } else {
    // With channels inside it or with dilation, much of a small box would be its rim.
    const bool has_wide_rim = design.slides() && task.any(is_dilated);
    design.threads = task.inner() > 1 ? 256 : 128;
    design.shared_bytes = (task.inner() > 1 ? 44 : has_wide_rim ? 32 : 26) * kib;
    if (design.unrolls_windows() && task.product(covered) <= 9 && !is_double) design.registers = 64;
  }
  if (design.two_passes()) design.slice_bytes = 64;
}

/// Anything else is staged: only so do odd widths and strides reach global memory in whole chunks.
void use_staging(Design& design, const Task& task, const Gpu& gpu) {
  const int64_t size = size_of(task.dtype);
  // Sources that are very few, or that would crowd the block, are better read in place.
  const bool in_place = design.method == Method::spread ? task.product(covered) > 100
                                                        : is_tall(design, task) && size > 2;
  design.stages_sources = !in_place;
  design.stages_targets = design.method != Method::loop;
  design.bulk = gpu.architecture >= 90;
  design.lanes = task.inner() == 1 ? count_plane_lanes(design, task)
                                   : std::gcd(task.inner(), chunk_bytes / size);
  design.lanes_are_planes = task.inner() == 1 && design.lanes > 1;
  limit_staged_block(design, task);
}

// Tiles, in windows. Threads lie along the width, so tiles reach down, or else have an odd width,
// which keeps neighbours in different banks of shared memory.

Extents tile_of(int64_t deep, int64_t high, int64_t wide) { return {1, deep, high, wide, 1}; }

bool is_strided(const Task& task) { return task.product(&Axis::stride) > 1; }
bool is_deep(const Task& task) { return task.axes[depth].kernel > task.axes[depth].stride; }

Extents vector_tile(const Design& design, const Task& task) {
  const int64_t along = !is_strided(task) ? 4 : design.gathers() ? 1 : 2;
  if (task.rank == 1) return tile_of(1, 1, along);
  if (is_strided(task)) return tile_of(1, along, 1);
  if (is_dilated(task.axes[width])) return tile_of(1, design.gathers() ? 4 : 8, 1);
  return is_deep(task) ? tile_of(2, 4, 1) : tile_of(1, 4, 2);
}

Extents staged_tile(const Design& design, const Task& task) {
  if (task.rank == 1) return tile_of(1, 1, is_strided(task) ? 3 : 7);
  if (is_deep(task)) return tile_of(2, 4, 1);
  if (is_strided(task))
    return tile_of(1, design.gathers() ? std::min<int64_t>(4, 8 / task.axes[height].stride) : 8, 1);
  const bool is_long =
      task.any(is_dilated) ? design.lanes_are_planes : design.slides() && task.inner() == 1;
  return tile_of(1, is_long ? 14 : 8, 1);
}

Extents wanted_tile(const Design& design, const Task& task) {
  if (design.method == Method::separable)
    return is_deep(task) ? tile_of(2, 4, 7) : tile_of(1, 8, 7);
  if (design.method == Method::walk) return is_deep(task) ? tile_of(8, 4, 1) : tile_of(1, 15, 9);
  return design.is_staged() ? staged_tile(design, task) : vector_tile(design, task);
}

/// The length of a tile's code in the longer pass, in loads.
int64_t count_loads(const Design& design, const Task& task) {
  std::array<int64_t, 2> loads{1, 1};
  int64_t shares = design.gathers() ? design.lanes : 0;
  for (const int a : pooled_axes) {
    const Axis& axis = task.axes[a];
    const int64_t cells = design.tile[a];
    const int64_t slid = cells == 1 ? axis.kernel : (cells - 1) * axis.stride + axis.span();
    // A gathered cell takes about as much code as a load, and so do four shares of a gradient.
    const int64_t gathered = std::max((cells + axis.span() - 2) / axis.stride + 1, cells);
    loads[design.is_early[a] ? 0 : 1] *= design.slides() ? slid : gathered;
    if (!design.is_early[a]) shares *= cells * axis.kernel / axis.stride;
  }
  return std::max({loads[0], loads[1], shares / 4});
}

void shrink_tile(Design& design, const Task& task, int64_t loads) {
  for (const int a : {depth, width, height}) {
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
    // An odd run, for the sake of the banks.
    if (shares) design.run[a] = std::min<int64_t>(31, axis.kernel - 1 + axis.kernel % 2);
    if (!task.is_unit(a)) design.tile[a] = design.tile_step(task, a) * (shares ? 1 : wanted[a]);
  }
  shrink_tile(design, task, most_loads);
}

void choose_strip(Design& design, const Task& task) {
  const Axis& row = task.axes[width];
  if (task.kind == PoolKind::lp || is_dilated(row)) return;
  // Uneven bins take long to find, and a long strip finds them less often.
  const bool is_long = design.is_staged() && task.kind == PoolKind::average && row.adaptive;
  design.tile[width] = is_long ? 13 : 5;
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
  const int64_t wanted = std::max(work / (staged ? 64 : 12), std::min<int64_t>(to_part_banks, 8));
  const int64_t most_across = std::max(to_part_banks, 2 * ceil_div(covered(row), loop_batch) - 1);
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

Design completed(Design design, const Task& task, const Gpu& gpu) {
  const bool taps_fit_16_bits =
      design.slides() || (design.method == Method::loop && task.labels != Label::index);
  design.paired = task.kind == PoolKind::max && size_of(task.dtype) == 2 && design.lanes % 2 == 0 &&
                  taps_fit_16_bits && gpu.architecture >= (task.dtype == DType::f16 ? 80 : 90);
  design.shared_bytes = std::min<int64_t>(design.shared_bytes, gpu.shared_bytes);
  if (design.unrolls_windows()) choose_tile(design, task);
  if (design.method == Method::spread) choose_strip(design, task);
  if (design.method == Method::loop) choose_team(design, task);
  return design;
}

}  // namespace

Design choose(const Task& task, const Gpu& gpu) {
  const int64_t vector = std::gcd(task.inner(), chunk_bytes / size_of(task.dtype));
  for (const Method method : {choose_method(task), general_method(task)}) {
    if (task.kind == PoolKind::lp) break;
    Design design{.method = method};
    if (vector > 1 && vector * size_of(task.dtype) >= 8) {
      use_vectors(design, task, vector);
    } else {
      use_staging(design, task, gpu);
    }
    design = completed(design, task, gpu);
    if (is_viable(design, task, gpu)) return design;
  }
  // One value at a time, straight from global memory, always works.
  return completed({.method = general_method(task)}, task, gpu);
}

Design for_any_size(Design design, const Task& task) {
  if (design.unrolls_windows()) shrink_tile(design, task, most_loads_at_any_size);
  return design;
}

bool is_viable(const Design& design, const Task& task, const Gpu& gpu) {
  return (!design.unrolls_windows() || count_loads(design, task) <= most_loads) &&
         cut_into_blocks(task, design).shared_bytes <= gpu.shared_bytes;
}

std::string Design::name(const Task& task) const {
  constexpr std::array names{"tile", "separable", "loop", "gather", "walk", "spread"};
  return std::string(names.at(static_cast<int>(method))) +
         (slides() && task.backward ? "_backward" : "") + (is_staged() ? "_staged" : "");
}

}  // namespace tarn::cuda::pool
