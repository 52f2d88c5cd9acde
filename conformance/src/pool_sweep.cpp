#include <cmath>

#include "conformance/src/harness.hpp"

namespace tarn::conformance {
namespace {

/// Families of geometry. Fast kernels specialise by family, so each must come up often.
enum class Family : std::uint8_t { common, wide_stride_one, irregular, extreme, adaptive, global };

/// Keeps the reference quick: it visits every cell of every window.
constexpr double most_taps_per_element = 80;

Axis random_window(Family family, Dice& dice) {
  Axis axis;
  if (family == Family::common) {
    axis.kernel = dice.pick({2, 2, 3, 3, 3, 4});
    axis.stride = dice.pick<int64_t>({1, 2, 2, axis.kernel});
  } else if (family == Family::wide_stride_one) {
    axis.kernel = dice.pick({4, 5, 5, 7, 9, 13, 16, 17, 25, 31});
  } else if (family == Family::irregular) {
    axis = {.kernel = dice.between(1, 7),
            .stride = dice.between(1, 5),
            .dilation = dice.pick({1, 1, 2, 3})};
    axis.before = dice.between(0, axis.span() + 1);
    axis.after = dice.between(0, axis.span() + 1);
    return axis;
  } else {
    axis.kernel = dice.pick<int64_t>({1, 20, 70, 300, 70'000, int64_t{1} << 40});
    axis.stride = dice.pick<int64_t>({1, 3, 50, axis.kernel, axis.kernel / 2 + 1});
    axis.dilation = dice.pick({1, 1, 1, 40});
    axis.before = axis.span() / 2;
    axis.after = (axis.span() - 1) / 2;
    return axis;
  }
  if (dice.one_in(3)) return axis;
  axis.before = (axis.kernel - 1) / 2;
  axis.after = axis.kernel / 2;
  return axis;
}

Pooling random_pooling(int64_t most_cells, Dice& dice) {
  using enum Family;
  Pooling pooling{
      .kind = dice.pick({PoolKind::max, PoolKind::max, PoolKind::max, PoolKind::max,
                         PoolKind::average, PoolKind::average, PoolKind::average, PoolKind::lp}),
      .rank = dice.pick({1, 2, 2, 2, 3})};
  const Family family = dice.pick({common, common, common, wide_stride_one, wide_stride_one,
                                   irregular, irregular, extreme, adaptive, adaptive, global});
  const bool square = family != irregular && !dice.one_in(3);
  const bool ceil_mode = dice.one_in(4);
  Axis window = random_window(family, dice);
  int axes_left = pooling.rank;
  for (Axis& axis : pooling.pooled_axes()) {
    const double even_share = std::pow(static_cast<double>(most_cells), 1.0 / axes_left--);
    const auto longest = static_cast<int64_t>(even_share * dice.pick({0.3, 1.0, 1.0, 2.0}));
    const int64_t input =
        dice.between(1, std::clamp<int64_t>(longest, 1, std::max<int64_t>(most_cells, 1)));
    most_cells /= input;
    if (family == global) {
      axis = Axis::bins(input, 1);
    } else if (family == adaptive) {
      axis = Axis::bins(input, dice.between(1, dice.one_in(5) ? 2 * input : 8));
    } else {
      if (!square) window = random_window(family, dice);
      window.input = std::max(input, window.span() - window.before - window.after);
      axis = Axis::sliding(window, ceil_mode);
    }
  }
  if (pooling.kind == PoolKind::average && family != adaptive && family != global) {
    pooling.count_include_pad = dice.one_in(2);
    if (dice.one_in(8)) pooling.divisor_override = dice.between(1, 9);
    // A mean over 2^40 cells in each of several axes is below what f32 can hold.
    if (family == extreme && pooling.rank > 1) pooling.count_include_pad = false;
  }
  if (pooling.kind == PoolKind::lp) pooling.p = dice.pick({1.0, 2.0, 2.0, 2.5, 3.0, 12.0});
  return pooling;
}

double taps(const Pool& op) {
  auto count = static_cast<double>(op.y().shape.elements());
  for (const Axis& axis : op.pooling.axes)
    count *= static_cast<double>(std::min(axis.kernel, axis.input));
  return count;
}

}  // namespace

Pool random_pool(std::uint64_t seed, int64_t most_elements) {
  Dice dice(seed);
  while (true) {
    const int64_t channels = dice.pick({1, 1, 2, 3, 4, 5, 8, 16, 19, 24, 32, 64, 67, 136});
    const int64_t batch = dice.pick({1, 1, 2, 3, 7});
    Shape shape = dice.one_in(8) ? dice.pick({Shape{}, Shape{channels}, Shape{batch, channels, 2}})
                                 : Shape{batch, channels};
    const bool channels_last = shape.rank() >= 2 && dice.one_in(2);

    Pool op{.pooling = random_pooling(most_elements / shape.elements(), dice), .x = {}};
    for (const Axis& axis : op.pooling.pooled_axes()) shape.push_back(axis.input);
    op.x = {shape,
            dice.pick({DType::f32, DType::f32, DType::f32, DType::f32, DType::f16, DType::f16,
                       DType::bf16, DType::f64}),
            channels_last ? MemoryFormat::channels_last : MemoryFormat::channels_first};
    if (op.pooling.kind == PoolKind::max) {
      using enum Winners;
      op.winners = dice.pick({none, none, saved, saved, indices_i32, indices_i64});
    }
    if (op.pooling.kind == PoolKind::max && dice.one_in(5)) op.pooling.kind = PoolKind::min;
    if (op.pooling.kind != PoolKind::lp && dice.one_in(8))
      op.x.dtype = dice.pick({DType::u8, DType::i8});
    const bool affordable =
        std::max(shape.elements(), op.y().shape.elements()) <= 2 * most_elements &&
        taps(op) <= most_taps_per_element * static_cast<double>(most_elements);
    if (affordable) return op;
  }
}

Report sweep_pooling(const Device& device, const Sweep& sweep) {
  return run_cases(sweep, [&](std::uint64_t seed) {
    return check_pool(device, random_pool(seed, sweep.most_elements), seed);
  });
}

}  // namespace tarn::conformance
