// Buffers are padded for two reasons: so that whole chunks can be copied to and from global memory,
// and so that the threads of a warp use different banks.

#include "backends/cuda/pool/shared_memory.hpp"

namespace tarn::cuda::pool {
namespace {

/// The copy engine is a quarter slower unless both sides of a copy agree within such a line. Only
/// long runs are worth the padding.
constexpr int64_t line_bytes = 128;
constexpr int64_t long_run_bytes = 4 * line_bytes;

/// The copy engine's barrier comes first.
constexpr int64_t barrier_bytes = line_bytes;

/// The pitches of a buffer, and its size.
struct Layout {
  Extents pitch{};
  int64_t bytes = 0;
};

/// The least pitch from `cells` up at which runs share no chunk, and lie as in global memory.
int64_t padded_pitch(int64_t cells, int64_t global_pitch, int64_t element_bytes,
                     int64_t congruence) {
  const int64_t per_chunk = chunk_bytes / element_bytes;
  const int64_t period = congruence / element_bytes;
  int64_t pitch = cells + per_chunk - 1;
  pitch += (global_pitch - pitch) & (period - 1);
  // An odd number of chunks spreads rows over the banks.
  return period == per_chunk && pitch / per_chunk % 2 == 0 ? pitch + per_chunk : pitch;
}

Layout staged_layout(const Task& task, const Box& box, const Operand& operand, int64_t congruence) {
  const Extents& extents = operand.extents(box);
  Layout layout;
  int64_t global_pitch = 1;
  int64_t cells = 1;
  for (int a = channel; a >= outer; --a) {
    if (a < box.run_axis && extents[a] > 1)
      cells = padded_pitch(cells, global_pitch, operand.element_bytes, congruence);
    layout.pitch[a] = cells;
    cells *= extents[a];
    if (a != outer) global_pitch *= operand.holds_sources ? task.sources(a) : task.targets(a);
  }
  // The first cell may lie anywhere within the congruence.
  layout.bytes = round_up(cells * operand.element_bytes, chunk_bytes) + congruence;
  return layout;
}

/// Such that threads, each with an odd tile of a row, carry on through the banks in the next row.
int64_t padded_middle_width(const Task& task, const Design& design, const Box& box) {
  const int64_t tile = design.tile[width];
  const int64_t step = design.is_early[width] || task.backward ? 1 : task.axes[width].stride;
  const int64_t in_tiles = round_up(box.targets[width], tile) * step;
  const int64_t padded = box.middle[width] + ((in_tiles - box.middle[width]) & (warp - 1));
  const bool pays = tile % 2 == 1 && 4 * padded <= 5 * box.middle[width];
  return pays ? padded : box.middle[width] | 1;
}

Layout between_passes(const Task& task, const Design& design, const Box& box) {
  // The two arrays of a walk share pitches, which count cells. Otherwise lanes lie together.
  const bool walks = design.method == Method::walk;
  const int64_t cell_bytes = middle_bytes(task, design);
  const int64_t unit = walks ? cell_bytes / design.lanes : 1;
  Layout layout;
  int64_t size = walks ? 1 : cell_bytes;
  for (int a = channel; a >= outer; --a) {
    const int64_t lanes = a == design.lane_axis() && !walks ? design.lanes : 1;
    const bool pads = a == width && size * unit < line_bytes;
    layout.pitch[a] = size / lanes;
    size *= pads ? padded_middle_width(task, design, box) : box.middle[a] / lanes;
  }
  layout.bytes = round_up(size * unit, chunk_bytes);
  return layout;
}

/// Several dense arrays of words, with one word for each target.
Layout tallies(const Task& task, const Design& design, const Box& box) {
  Layout layout;
  for (int a = outer; a < axis_count; ++a) layout.pitch[a] = product(box.targets, a + 1);
  layout.bytes =
      round_up(product(box.targets) * middle_bytes(task, design) / design.lanes, chunk_bytes);
  return layout;
}

Layout middle_layout(const Task& task, const Design& design, const Box& box, int64_t threads) {
  if (design.team_size() > 1) return {.bytes = threads * middle_bytes(task, design)};
  if (design.method == Method::scatter) return tallies(task, design, box);
  return design.two_passes() ? between_passes(task, design, box) : Layout{};
}

}  // namespace

int64_t middle_bytes(const Task& task, const Design& design) {
  // Each line names the kernels' type whose size it gives.
  const int64_t value = size_of(task.value_dtype());
  const int64_t word = size_of(DType::i32);
  const int64_t tap = task.needs_64_bits() ? 2 * word : word;
  const int64_t lanes = design.lanes;
  const bool has_taps = task.labels != Label::none;
  if (design.scatters()) return (1 + limbs_of(task).count) * word * lanes;  // Tallies
  if (design.method == Method::walk) return (value + 1) * lanes;            // Collected
  if (task.kind == PoolKind::lp) return 2 * size_of(DType::f64) * lanes;    // Norm
  const int64_t units = task.folds_lanes() ? task.targets(channel)
                        : design.paired    ? lanes / 2
                                           : lanes;
  if (!has_taps) return value * units;                               // Sum, Peak
  return 2 * (design.paired ? word : std::max(value, tap)) * units;  // PlacedPeak
}

SharedMemory::SharedMemory(const Task& task, const Design& design,
                           std::span<const Operand> operands, const Box& box, int64_t threads) {
  const int64_t run_bytes = product(box.targets, box.run_axis) * size_of(task.dtype);
  congruence = design.bulk && run_bytes >= long_run_bytes ? line_bytes : chunk_bytes;

  int64_t end = design.bulk ? barrier_bytes : 0;
  const auto append = [&](int buffer, const Layout& layout, int64_t alignment) {
    buffers[buffer] = {round_up(end, alignment), layout.pitch};
    end = buffers[buffer].offset + layout.bytes;
    bytes = std::max(bytes, end);
  };
  append(middle_buffer, middle_layout(task, design, box, threads), 1);
  int64_t sources_at = 0;
  for (const Operand& operand : operands) {
    if (operand.buffer == source_buffer) sources_at = end;
    // After the early pass the sources are spent, and the targets take their place.
    if (operand.buffer == target_buffer && design.two_passes()) end = sources_at;
    if (operand.is_staged)
      append(operand.buffer, staged_layout(task, box, operand, congruence), congruence);
  }
}

}  // namespace tarn::cuda::pool
