#include "backends/cuda/pool/stages.hpp"

#include <algorithm>

#include "backends/cuda/pool/design.hpp"

namespace tarn::cuda::pool {
namespace {

/// With fewer windows over a cell, a loop costs less than another trip through memory.
constexpr int64_t least_overlap = 16;

bool is_pooled(const Axis& axis) { return axis.kernel > 1; }

/// In three dimensions, a block's rim outweighs the block.
bool is_bulky(const Task& task) { return task.rank == 3 && task.product(overlap) > 64; }

bool is_too_large(const Task& task, const Gpu& gpu) {
  // The gradient of a maximum is gathered along rows, at a cost that grows with them.
  const int64_t most = task.labels == Label::none ? most_unrolled_taps : 20;
  const auto is_past_most = [&](const Axis& axis) { return axis.kernel / axis.stride > most; };
  return task.product(overlap) >= least_overlap &&
         (is_bulky(task) || task.any(is_past_most) || !choose(task, gpu).unrolls_windows());
}

bool pays_to_split(const Pool& op, bool backward, const Gpu& gpu) {
  const auto& axes = op.pooling.axes;
  if (op.pooling.kind == PoolKind::lp || std::ranges::count_if(axes, is_pooled) < 2 ||
      std::ranges::any_of(axes, &Axis::adaptive)) {
    return false;
  }
  if (op.winners == Winners::none) return is_too_large(Task(op, backward), gpu);
  // Each stage saves winners of its own, so both directions must agree. Flat windows that fit one
  // byte keep to it.
  const Task forward(op);
  return op.winners == Winners::saved && (forward.winner_bytes > 1 || is_bulky(forward)) &&
         (is_too_large(forward, gpu) || is_too_large(Task(op, true), gpu));
}

/// The outermost axis comes last, so that the first cell in row-major order wins a tie.
std::vector<Pool> split(const Pool& op, bool backward, const Gpu& gpu) {
  if (!pays_to_split(op, backward, gpu)) return {op};
  const auto& axes = op.pooling.axes;
  const auto outermost = std::ranges::find_if(axes, is_pooled) - axes.begin();

  Pool inner = op;
  inner.pooling.axes[outermost] = Axis::idle(axes[outermost].input);
  if (op.pooling.divisor_override != 0) inner.pooling.divisor_override = 1;
  Pool last{op.pooling, inner.y(), op.winners};
  for (Axis& axis : last.pooling.axes) axis = Axis::idle(axis.output);
  last.pooling.axes[outermost] = axes[outermost];

  std::vector<Pool> parts = split(inner, backward, gpu);
  parts.push_back(last);
  return parts;
}

std::vector<Task> tasks_of(const Pool& op, bool backward, const Gpu& gpu) {
  std::vector<Task> tasks;
  for (const Pool& part : split(op, backward, gpu)) tasks.emplace_back(part, backward);
  if (backward) std::ranges::reverse(tasks);
  // Sums are rounded only at the end, and as they would be in one stage.
  const Task whole(op);
  const bool sums = backward || op.pooling.kind == PoolKind::average;
  for (std::size_t i = 1; i < tasks.size(); ++i)
    tasks[i - 1].result_dtype = tasks[i].dtype = sums ? whole.mean_dtype : op.x.dtype;
  for (Task& task : tasks) {
    task.mean_dtype = whole.mean_dtype;
    task.grid = whole.grid;
  }
  return tasks;
}

}  // namespace

std::vector<Task> stages_of(const Pool& op, const Gpu& gpu) { return tasks_of(op, false, gpu); }

std::vector<Task> stages_of(const PoolBackward& op, const Gpu& gpu) {
  std::vector<Task> tasks = tasks_of(op.forward, true, gpu);
  tasks.back().factor = op.factor;
  return tasks;
}

}  // namespace tarn::cuda::pool
