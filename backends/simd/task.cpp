#include "backends/simd/task.hpp"

#include <optional>

#include "backends/simd/winners.hpp"

namespace tarn::simd {
namespace {

/// The same pooling in longer runs: neighbouring axes that are each one window become one axis.
Pooling joined(Pooling pooling) {
  auto& axes = pooling.axes;
  for (int i = 1; i >= 0 && axes[i].is_whole() && axes[2].is_whole(); --i) {
    if (axes[i].input == 1) continue;
    axes[2] = Axis::bins(axes[i].input * axes[2].input, 1);
    axes[i] = {};
  }
  return pooling;
}

/// The cells that every window along `axis` counts, if that is one number.
std::optional<int64_t> even_count(const Axis& axis, bool count_include_pad) {
  if (axis.adaptive) return std::nullopt;
  const Range interior = Line{axis}.interior();
  const bool even =
      count_include_pad ? axis.overhang() == 0 : interior.begin <= 0 && interior.end >= axis.output;
  return even ? std::optional(axis.kernel) : std::nullopt;
}

}  // namespace

Task task_for(const Pool& given, Line::Flow flow) {
  Pool op = given;
  // With a few channels, only the rows of the plane are long enough for vectors.
  if (op.inner() == 1 || op.inner() >= 8) op.pooling = joined(op.pooling);
  const Pooling& pooling = op.pooling;
  Task task{.lines = {Line{Axis::idle(op.outer())}, {}, {}, {}, Line{Axis::idle(op.inner())}}};
  for (int i = 0; i < 3; ++i) {
    Line& line = task.lines[i + 1] = {pooling.axes[i], flow};
    if (pooling.kind != PoolKind::average || pooling.divisor_override != 0) continue;
    if (const auto count = even_count(line.axis, pooling.count_include_pad)) {
      task.divisor *= static_cast<double>(*count);
    } else {
      line.count = pooling.count_include_pad ? Line::padded_cells : Line::real_cells;
    }
  }
  if (pooling.kind == PoolKind::average && pooling.divisor_override != 0)
    task.divisor = static_cast<double>(pooling.divisor_override);
  if (pooling.has_winners()) task.merge = Merge::max;
  if (op.winners != Winners::none) {
    const WinnerCode code(op);
    task.merge = Merge::argmax;
    std::ranges::copy(code.weights, task.weights.begin() + 1);
    if (op.winners != Winners::saved)
      std::ranges::copy(code.pitches, task.index_pitches.begin() + 1);
  }
  return task;
}

Extents Task::sources() const {
  Extents extents{};
  std::ranges::transform(lines, extents.begin(), &Line::sources);
  return extents;
}

Extents Task::targets() const {
  Extents extents{};
  std::ranges::transform(lines, extents.begin(), &Line::targets);
  return extents;
}

double Task::taps() const {
  double all = 1;
  for (const Line& line : lines) all *= static_cast<double>(line.most_taps());
  return all;
}

}  // namespace tarn::simd
