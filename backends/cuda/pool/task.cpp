#include "backends/cuda/pool/task.hpp"

#include <algorithm>
#include <utility>

namespace tarn::cuda::pool {
namespace {

/// A window over whole rows is one run of cells, in the same order.
void merge_whole_axes(Task& task) {
  auto& axes = task.axes;
  for (; task.rank > 1 && axes[height].is_whole() && axes[width].is_whole(); --task.rank) {
    axes[width] = Axis::bins(axes[height].input * axes[width].input, 1);
    axes[height] = axes[depth];
    axes[depth] = {};
  }
}

/// Outside the pooled axes, an idle one is so many planes. Inside them it is so many channels,
/// which spares a tall window its rim.
void merge_idle_axes(Task& task) {
  auto& axes = task.axes;
  for (; task.rank > 1 && axes[channel - task.rank].is_idle(); --task.rank)
    axes[outer] = Axis::idle(task.planes() * std::exchange(axes[channel - task.rank], {}).input);
  if (axes[depth].kernel < 5 && axes[height].kernel <= 16) return;
  for (; task.rank > 1 && axes[width].is_idle(); --task.rank) {
    axes[channel] = Axis::idle(task.inner() * axes[width].input);
    axes[width] = std::exchange(axes[height], std::exchange(axes[depth], {}));
  }
}

void choose_labels(Task& task, Winners winners) {
  if (winners == Winners::none) return;
  const int64_t taps = task.product(&Axis::kernel);
  if (winners == Winners::saved && taps <= 1 << 16) {
    task.labels = Label::tap;
    task.winner_bytes = taps <= 1 << 8 ? 1 : 2;
    return;
  }
  const bool narrow = winners == Winners::saved ? task.product(&Axis::input) < int64_t{1} << 31
                                                : winners == Winners::indices_i32;
  task.labels = Label::index;
  task.winner_bytes = narrow ? 4 : 8;
}

void choose_divisor(Task& task, const Pooling& pooling) {
  if (pooling.kind != PoolKind::average) return;
  const auto varies = [&](const Axis& axis) {
    const bool padded = axis.before > 0 || axis.after > 0;
    return axis.adaptive || axis.overhang() > 0 || (padded && !pooling.count_include_pad);
  };
  task.counts_cells = pooling.divisor_override == 0 && task.any(varies);
  const auto& [d, h, w] = pooling.axes;
  task.scale = 1 / pooling.divisor({d.window(0), h.window(0), w.window(0)});
}

}  // namespace

Task::Task(const Pool& op)
    : kind(op.pooling.kind),
      dtype(op.x.dtype),
      result_dtype(op.x.dtype),
      rank(op.pooling.rank),
      channels(op.x.shape.rank() >= rank + 2 ? op.x.shape[1] : 1),
      counts_padding(op.pooling.count_include_pad),
      lp_exponent(kind == PoolKind::lp ? op.pooling.p : 1) {
  axes[outer] = Axis::idle(op.outer());
  std::ranges::copy(op.pooling.axes, axes.begin() + depth);
  axes[channel] = Axis::idle(op.inner());
  merge_whole_axes(*this);
  // Indices count through every pooled axis.
  if (op.winners == Winners::none || op.winners == Winners::saved) merge_idle_axes(*this);
  choose_labels(*this, op.winners);
  choose_divisor(*this, op.pooling);
}

Task::Task(const PoolBackward& op) : Task(op.forward) {
  backward = true;
  factor = op.factor;
  if (kind == PoolKind::lp) winner_bytes = size_of(DType::f64);
}

Task Task::norms_of(const Pool& op) {
  Task task(op);
  task.result_dtype = DType::f64;
  return task;
}

bool Task::needs_64_bits() const {
  // Tiles and boxes reach past the end of an axis, so there is room to spare.
  constexpr int64_t limit = 1 << 29;
  const auto reaches_far = [](const Axis& axis) {
    if (axis.adaptive) return axis.input * axis.output > limit;
    return std::max({axis.before + axis.input + axis.after, axis.span(), axis.stride}) > limit / 16;
  };
  const int64_t cells = product([](const Axis& axis) { return std::max(axis.input, axis.output); });
  return cells > limit / inner() || any(reaches_far);
}

int64_t Task::product(const std::function<int64_t(const Axis&)>& measure) const {
  constexpr int64_t most = int64_t{1} << 62;
  int64_t total = 1;
  for (const int axis : pooled_axes) {
    const int64_t factor_here = measure(axes[axis]);
    total = factor_here > most / total ? most : total * factor_here;
  }
  return total;
}

bool Task::any(const std::function<bool(const Axis&)>& test) const {
  return std::ranges::any_of(pooled_axes, [&](int axis) { return test(axes[axis]); });
}

}  // namespace tarn::cuda::pool
