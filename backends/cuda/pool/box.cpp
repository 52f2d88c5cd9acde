#include "backends/cuda/pool/box.hpp"

namespace tarn::cuda::pool {
namespace {

/// The most sources that so many neighbouring targets need.
int64_t sources_for(const Axis& axis, int64_t targets, bool backward) {
  if (backward) {
    return std::min(axis.output, axis.adaptive ? ceil_div(targets * axis.output, axis.input) + 1
                                               : (targets + axis.span() - 2) / axis.stride + 1);
  }
  return std::min(axis.input, axis.adaptive ? ceil_div(targets * axis.input, axis.output) + 1
                                            : (targets - 1) * axis.stride + axis.span());
}

}  // namespace

Box::Box(const Task& task, const Design& design, const Extents& size)
    : step(size), targets(size), sources(size) {
  for (int a = depth; a < axis_count; ++a) {
    const bool is_split = a == design.split_axis;
    if (is_split) step[a] = 1;
    count[a] = ceil_div(task.targets(a), step[a]);
    targets[a] = std::min(step[a], task.targets(a));
    if (is_split) {
      parts = ceil_div(reach(task.axes[a]), sources[a]);
    } else {
      sources[a] =
          count[a] == 1 ? task.sources(a) : sources_for(task.axes[a], step[a], task.backward);
    }
    if (is_split || count[a] > 1) run_axis = a;
  }
  for (int a = outer; a < axis_count; ++a)
    middle[a] = design.two_passes() && design.is_early[a] ? targets[a] : sources[a];
}

std::vector<Operand> operands_of(const Task& task, const Design& design) {
  std::vector<Operand> operands;
  const auto add = [&](int buffer, int64_t element_bytes, bool holds_sources) {
    operands.push_back({buffer, element_bytes, holds_sources,
                        holds_sources ? design.stages_sources : design.stages_targets});
  };
  const bool has_winners = task.labels != Label::none;
  if (task.factor != 0) add(old_buffer, size_of(task.result_dtype), false);
  add(source_buffer, size_of(task.dtype), true);
  if (has_winners && task.backward) add(winners_buffer, task.winner_bytes, true);
  add(target_buffer, size_of(task.result_dtype), false);
  if (has_winners && !task.backward) add(winners_buffer, task.winner_bytes, false);
  return operands;
}

}  // namespace tarn::cuda::pool
