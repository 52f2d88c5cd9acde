#include "backends/cuda/pool/task.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/src/ops/pool.hpp"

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
/// which makes runs of channels longer, and spares a tall window its rim.
void merge_idle_axes(Task& task) {
  auto& axes = task.axes;
  for (; task.rank > 1 && axes[channel - task.rank].is_idle(); --task.rank)
    axes[outer] = Axis::idle(task.planes() * std::exchange(axes[channel - task.rank], {}).input);
  if (task.inner() == 1 && axes[depth].kernel < 5 && axes[height].kernel <= 16) return;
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
  task.grid = grid_of_means(pooling);
}

/// Where windows tile a row in step with whole vectors, those can be read like channels.
void fold_lanes(Task& task) {
  Axis& row = task.axes[width];
  const auto overlaps = [](const Axis& axis) { return axis.span() > axis.stride; };
  if (task.kind == PoolKind::lp || task.labels != Label::none || task.counts_cells) return;
  if (task.inner() > 1 || task.any(overlaps) || row.kernel == 1) return;
  if (row.adaptive || row.before > 0 || row.stride != row.kernel ||
      row.input != row.output * row.kernel)
    return;

  const int64_t vector = std::gcd(row.input, chunk_bytes / size_of(task.dtype));
  const auto [shorter, longer] = std::minmax({vector, row.kernel});
  if (vector * size_of(task.dtype) < 8 || longer % shorter != 0) return;
  task.axes[channel] = Axis::bins(vector, vector / shorter);
  row = Axis::bins(row.input / vector, row.input / longer);
}

}  // namespace

Task::Task(const Pool& op, bool is_backward)
    : kind(with_maxima(op).pooling.kind),
      negates(op.pooling.kind == PoolKind::min),
      backward(is_backward),
      dtype(op.x.dtype),
      result_dtype(op.x.dtype),
      mean_dtype(is_floating(dtype) ? at_least_f32(dtype) : dtype_for_integers(op.pooling)),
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
  if (backward && kind == PoolKind::lp) winner_bytes = size_of(DType::f64);
  if (!backward) fold_lanes(*this);
}

Task::Task(const PoolBackward& op) : Task(op.forward, true) { factor = op.factor; }

Task Task::norms_of(const Pool& op) {
  Task task(op);
  task.result_dtype = DType::f64;
  return task;
}

DType Task::value_dtype() const {
  if (is_floating(dtype)) return at_least_f32(dtype);
  const bool is_long_sum =
      kind == PoolKind::average && product(covered) >= (1 << 23) / axes[channel].kernel;
  return is_long_sum ? DType::i64 : DType::i32;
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

Limbs limbs_of(const Task& task) {
  const int headroom = static_cast<int>(std::bit_width<uint64_t>(task.product(overlap)));
  const int bits = 31 - headroom;
  // The terms' rounding errors add up, but a longer sum is allowed the square root of that.
  const int precision = (task.dtype == DType::f64 ? 55 : 26) + headroom / 2;
  return {std::max(2, static_cast<int>(ceil_div(precision, bits))), bits};
}

}  // namespace tarn::cuda::pool
