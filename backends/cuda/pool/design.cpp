// Picks the kernel, and how it reaches memory. The numbers come from timing many variants on an
// H200.

#include "backends/cuda/pool/design.hpp"

#include <algorithm>

#include "backends/cuda/pool/blocks.hpp"
#include "backends/cuda/pool/traits.hpp"

namespace tarn::cuda::pool {
namespace {

/// Up to this many taps a side, two maxima share a word for their taps, and a walk finds the row of
/// a tap in 32 bits and keeps its place in that row in one byte.
constexpr int64_t most_packed_taps = 144;

/// More windows over a cell would leave the sums of a scatter too few bits.
constexpr int64_t most_scattered_windows = 1 << 24;

/// Whether the windows have a modest and constant shape, and none is empty.
bool can_unroll(const Task& task) {
  const auto is_irregular = [](const Axis& axis) {
    return axis.adaptive || axis.stride > 8 ||
           (axis.span() > most_unrolled_taps && !is_long(axis)) || axis.dilation > axis.input ||
           axis.window(0).count == 0 || axis.window(axis.output - 1).count == 0;
  };
  // Global and adaptive pooling give these, in another length for each image size.
  const auto is_long_bin = [&](const Axis& axis) {
    const int64_t longest_short = axis.output == 1 ? 1 : task.folds_lanes() ? 8 : 4;
    return axis.kernel == axis.stride && axis.before == 0 && axis.kernel > longest_short;
  };
  return !task.any(is_irregular) && !task.any(is_long_bin);
}

Method general_method(const Task& task) { return task.backward ? Method::spread : Method::loop; }

/// Whether the merges that neighbours share are worth a trip through shared memory.
bool pays_to_separate(const Task& task) {
  const int64_t taps = task.product(&Axis::kernel);
  const int64_t row = task.axes[width].kernel;
  if (taps <= 16 || row == 1 || taps == row || task.folds_lanes()) return false;
  if (taps > 27 || task.any(is_wide)) return true;
  if (task.labels != Label::none || task.any(is_dilated) || task.product(overlap) < 8) return false;
  // A small cube is cheap in vectors, and so is its strided maximum.
  return task.rank < 3 || (!has_vectors(task) && (task.kind != PoolKind::max || !is_strided(task)));
}

/// Gathering looks at every window over a cell. A walk does not, but trusts the winners, as indices
/// cannot be, and reads the rim of its tile.
bool pays_to_scatter(const Task& task) {
  const int64_t windows = task.product(overlap);
  if (!task.backward || windows <= 8 || windows >= most_scattered_windows) return false;
  // Wide dilation would make most of a box its rim.
  if (task.any([](const Axis& axis) { return axis.dilation > 4; })) return false;
  if (task.labels == Label::index) return task.product(&Axis::kernel) > 16;
  return task.labels == Label::tap && task.rank == 1 && task.any(is_long);
}

Method choose_method(const Task& task) {
  if (pays_to_scatter(task)) return Method::scatter;
  if (!can_unroll(task)) return general_method(task);
  // At stride 1, the gradient of an average is a sliding sum too.
  if (!task.backward || (task.kind == PoolKind::average && !is_strided(task)))
    return pays_to_separate(task) ? Method::separable : Method::tile;
  const int64_t taps = task.product(&Axis::kernel);
  const Axis& walked = task.axes[outermost_pooled(task)];
  const bool can_walk =
      task.labels == Label::tap && !is_dilated(walked) && walked.kernel > walked.stride &&
      (taps == walked.kernel || std::max(walked.kernel, taps / walked.kernel) <= most_packed_taps);
  return can_walk && taps > 12 * task.product(&Axis::stride) ? Method::walk : Method::gather;
}

/// Whether the lines of two passes fit 64 registers.
bool has_light_passes(const Task& task) {
  return task.rank < 3 && task.dtype != DType::f64 &&
         !task.any([](const Axis& axis) { return axis.kernel > 16; });
}

bool holds_lines(const Design& design, const Task& task) {
  return design.two_passes() || (design.slides() && task.any(is_wide));
}

/// Channels that come in vectors are used where they lie. So are many odd ones under a large
/// window, which would leave a staged block room for only short runs of them.
bool reads_in_place(const Design& design, const Task& task) {
  // Under windows of several short rows, a warp would load each line in many pieces.
  if (task.folds_lanes() && design.slides())
    return task.rank == 1 || task.axes[width].input * task.inner() * size_of(task.dtype) >= 64;
  return has_vectors(task) || (task.inner() >= 16 && holds_lines(design, task));
}

void use_vectors(Design& design, const Task& task) {
  // The more cells a thread holds, the fewer lanes fit its registers.
  const int64_t size = size_of(task.dtype);
  const bool holds_many =
      design.unrolls_windows() && task.product(&Axis::kernel) > 4 * task.product(&Axis::stride);
  const bool walks_deep = design.method == Method::walk && outermost_pooled(task) == depth;
  const int64_t line_lanes = ceil_div(walks_deep ? 8 : 4, size);
  const int64_t most_lanes = holds_lines(design, task)              ? line_lanes
                             : holds_many || task.winner_bytes == 8 ? 4
                                                                    : 8;
  design.lanes = std::min(vector_lanes(task), most_lanes);
  if (task.folds_lanes()) design.lanes = task.inner();
  if (design.gathers())
    design.lanes = std::min(design.lanes, power_of_two_in(96 / task.product(&Axis::stride)));

  if (design.two_passes()) {
    design.threads = 512;
    design.shared_bytes = 56 * kib;
    if (has_light_passes(task)) design.registers = 64;
    // A walk reads its winners in whole sectors.
    design.slice_bytes = design.method == Method::walk ? 32 * size : 64;
  } else if (design.method == Method::loop) {
    // Narrow slices make many blocks, which need not share windows. A pixel stays whole if it is
    // short and would not be cut evenly.
    const int64_t pixel = task.inner() * size;
    design.slice_bytes = pixel < 512 && pixel % 128 != 0 ? 512 : 128;
  } else {
    design.threads = task.folds_lanes() ? 256 : 128;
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
  const bool holds_long_lines =
      design.method == Method::loop
          ? task.product(covered) > 4096
          : is_tall(design, task) || (design.slides() && task.rank == 1 && task.any(is_wide));
  return size == 2 && !holds_long_lines ? 2 : 1;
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
    // With channels inside it, dilation or a large window, much of a small box would be its rim.
    const bool has_wide_rim = (design.slides() && task.any(is_dilated)) ||
                              (design.unrolls_windows() && task.rank > 1 &&
                               task.product(covered) > 16 && !task.folds_lanes());
    const bool has_channels = task.inner() > 1 && !task.folds_lanes();
    design.threads = has_channels ? 256 : 128;
    design.shared_bytes = (has_channels ? 44 : has_wide_rim ? 36 : 26) * kib;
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
  design.stages_targets = design.method != Method::loop && !task.folds_lanes();
  design.bulk = gpu.architecture >= 90;
  design.lanes = task.inner() == 1 ? count_plane_lanes(design, task) : vector_lanes(task);
  design.lanes_are_planes = task.inner() == 1 && design.lanes > 1;
  limit_staged_block(design, task);
}

bool taps_fit_16_bits(const Design& design, const Task& task) {
  if (!design.slides()) return design.method == Method::loop && task.labels != Label::index;
  return task.labels == Label::none || task.rank == 1 ||
         !task.any([](const Axis& axis) { return axis.kernel > most_packed_taps; });
}

Design completed(Design design, const Task& task, const Gpu& gpu) {
  design.paired = task.kind == PoolKind::max && size_of(task.dtype) == 2 && design.lanes % 2 == 0 &&
                  taps_fit_16_bits(design, task) &&
                  gpu.architecture >= (task.dtype == DType::f16 ? 80 : 90);
  design.shared_bytes = std::min<int64_t>(design.shared_bytes, gpu.shared_bytes);
  share_among_threads(design, task);
  return design;
}

/// Whether dilation gives staged blocks such a rim that they fetch the tensor many times over.
bool is_mostly_rim(const Design& design, const Task& task) {
  if (!task.any(is_dilated)) return false;
  if (design.split_axis != outer) return true;
  const Blocks blocks = cut_into_blocks(task, design);
  const int64_t cells = task.product(&Axis::input) + task.product(&Axis::output);
  const int64_t planes = blocks.box.targets[outer];
  const int64_t own_bytes = cells * task.inner() * size_of(task.dtype) / blocks.boxes(1) * planes;
  return blocks.shared.bytes / 6 > own_bytes;
}

Design scattering(const Task& task) {
  // One large block has less rim than two that take turns, which matters most in three dimensions.
  const int64_t blocks = task.rank == 3 && task.product(overlap) > 64 ? 1 : 2;
  const bool is_double = task.dtype == DType::f64;
  return {.method = Method::scatter,
          .lanes = std::min<int64_t>(vector_lanes(task), 2),
          .threads = (is_double ? 512 : 1024) / blocks,
          .shared_bytes = (blocks == 1 ? 220 : 96) * kib,
          .registers = is_double ? 128 : 64,
          .slice_bytes = 4 * size_of(task.dtype)};
}

Design design_for(Method method, const Task& task, const Gpu& gpu) {
  if (method == Method::scatter) return completed(scattering(task), task, gpu);
  Design design{.method = method};
  if (!reads_in_place(design, task)) {
    Design staged = design;
    use_staging(staged, task, gpu);
    staged = completed(staged, task, gpu);
    if (!is_mostly_rim(staged, task)) return staged;
  }
  use_vectors(design, task);
  return completed(design, task, gpu);
}

}  // namespace

Design choose(const Task& task, const Gpu& gpu) {
  for (const Method method : {choose_method(task), general_method(task)}) {
    if (task.kind == PoolKind::lp) break;
    const Design design = design_for(method, task, gpu);
    if (is_viable(design, task, gpu)) return design;
  }
  // One value at a time, straight from global memory, always works.
  return completed({.method = general_method(task)}, task, gpu);
}

std::string Design::name(const Task& task) const {
  constexpr std::array names{"tile", "separable", "loop", "gather", "walk", "spread", "scatter"};
  return std::string(names.at(static_cast<int>(method))) +
         (slides() && task.backward ? "_backward" : "") + (is_staged() ? "_staged" : "");
}

}  // namespace tarn::cuda::pool
