#include "backends/cuda/pool/geometry.hpp"

#include <fmt/format.h>

#include <tuple>

namespace tarn::cuda::pool {
namespace {

AxisGeometry axis_geometry(const Task& task, const Design& design, const Blocks& blocks, int a) {
  const Axis axis = a == outer ? Axis{} : task.axes[a];
  AxisGeometry geometry{.input = make_divisor(axis.input),
                        .output = make_divisor(axis.output),
                        .stride = make_divisor(axis.stride),
                        .dilation = make_divisor(axis.dilation),
                        .kernel = axis.kernel,
                        .before = axis.before,
                        .adaptive = axis.adaptive ? 1 : 0,
                        .counted_begin = task.counts_padding ? -axis.before : 0,
                        .counted_end = axis.input + (task.counts_padding ? axis.after : 0),
                        .box = blocks.box.step[a],
                        .boxes = make_divisor(blocks.box.count[a]),
                        .tiles = make_divisor(blocks.workers.tiles[a]),
                        .early_tiles = make_divisor(blocks.workers.early_tiles[a]),
                        .team = make_divisor(design.team[a])};
  if (a < blocks.box.run_axis) {
    if (design.stages_sources) geometry.source_runs = make_divisor(blocks.box.sources[a]);
    if (design.stages_targets) geometry.target_runs = make_divisor(blocks.box.targets[a]);
  }
  for (int buffer = 0; buffer < buffer_count; ++buffer)
    geometry.pitch[buffer] = blocks.shared.buffers[buffer].pitch[a];
  return geometry;
}

// The members of each struct, in order. A binding fails to compile if one is missing.

auto members_of(const Divisor& divisor) {
  const auto& [value, multiplier, shift] = divisor;
  return std::tie(value, multiplier, shift);
}

auto members_of(const AxisGeometry& axis) {
  const auto& [input, output, stride, dilation, kernel, before, adaptive, counted_begin,
               counted_end, box, boxes, tiles, early_tiles, team, source_runs, target_runs, pitch] =
      axis;
  return std::tie(input, output, stride, dilation, kernel, before, adaptive, counted_begin,
                  counted_end, box, boxes, tiles, early_tiles, team, source_runs, target_runs,
                  pitch);
}

auto members_of(const Geometry& geometry) {
  const auto& [axes, run_axis, split_axis, threads, team, congruence, offset, chunks] = geometry;
  return std::tie(axes, run_axis, split_axis, threads, team, congruence, offset, chunks);
}

/// Calls `visit` with each element of an array, or each member of a struct.
template <class Whole>
void for_each_part(const Whole& whole, const auto& visit) {
  if constexpr (std::is_array_v<Whole>) {
    for (const auto& element : whole) visit(element);
  } else {
    std::apply([&](const auto&... member) { (visit(member), ...); }, members_of(whole));
  }
}

/// In 32 bits, a divisor's multiplier wraps round to a negative number.
template <class T>
std::string initialiser_of(const T& value, bool wide) {
  if constexpr (std::is_same_v<T, Index>) {
    return fmt::to_string(wide ? value : static_cast<std::int32_t>(value));
  } else {
    std::string text = "{";
    for_each_part(value, [&](const auto& part) { text += initialiser_of(part, wide) + ","; });
    return text + "}";
  }
}

template <class T>
void append(const T& value, bool wide, std::vector<std::int32_t>& words) {
  if constexpr (std::is_same_v<T, Index>) {
    words.push_back(static_cast<std::int32_t>(value));
    if (wide) words.push_back(static_cast<std::int32_t>(value >> 32));
  } else {
    for_each_part(value, [&](const auto& part) { append(part, wide, words); });
  }
}

}  // namespace

Geometry geometry_of(const Task& task, const Design& design, const Blocks& blocks) {
  Geometry geometry{.axes = {},
                    .run_axis = blocks.box.run_axis,
                    .split_axis = design.split_axis,
                    .threads = blocks.workers.threads,
                    .team = make_divisor(design.team_size()),
                    .congruence = blocks.shared.congruence};
  for (int a = outer; a < axis_count; ++a)
    geometry.axes[a] = axis_geometry(task, design, blocks, a);
  for (int buffer = 0; buffer < buffer_count; ++buffer)
    geometry.offset[buffer] = blocks.shared.buffers[buffer].offset;
  for (const Operand& operand : operands_of(task, design)) {
    // A run may start anywhere within its first chunk.
    const int64_t chunks = ceil_div(operand.run_bytes(blocks.box), chunk_bytes) + 1;
    if (operand.is_staged) geometry.chunks[operand.buffer] = make_divisor(chunks);
  }
  return geometry;
}

std::string as_source(const Geometry& geometry, bool wide) {
  return initialiser_of(geometry, wide);
}

std::vector<std::int32_t> as_argument(const Geometry& geometry, bool wide) {
  std::vector<std::int32_t> words;
  append(geometry, wide, words);
  return words;
}

}  // namespace tarn::cuda::pool
