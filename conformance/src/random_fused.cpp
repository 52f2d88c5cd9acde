// Random programs whose values stay near 1, so that one tolerance serves them all.

#include <algorithm>
#include <bit>
#include <ranges>

#include "conformance/src/harness.hpp"
#include "core/src/ops/fused.hpp"

namespace tarn::conformance {
namespace {

Shape random_domain(Dice& dice) {
  Shape domain(dice.between(1, 4), 1);
  int64_t room = dice.pick({2'000, 20'000, 150'000});
  for (int64_t& extent : std::views::reverse(domain)) {
    extent = std::clamp<int64_t>(
        dice.pick({2, 3, 7, 8, 24, 49, 64, 197, 768, 1001, 4096, 9'000, 40'000}), 2,
        std::max<int64_t>(room, 2));
    room /= extent;
  }
  if (dice.one_in(3)) std::ranges::reverse(domain);
  return domain;
}

/// Dense along the axes whose bits are set, and 0 along the others.
Shape strides_along(const Shape& domain, std::uint64_t axes, bool reversed = false) {
  Shape strides(domain.size(), 0);
  int64_t step = 1;
  for (int i = 0; i < domain.rank(); ++i) {
    const int axis = reversed ? i : domain.rank() - 1 - i;
    if ((axes >> axis & 1) != 0) strides[axis] = std::exchange(step, step * domain[axis]);
  }
  return strides;
}

}  // namespace

Fused random_fused(DType dtype, Dice& dice) {
  using enum Opcode;
  Fused op{random_domain(dice)};
  const std::uint64_t all = (std::uint64_t{1} << op.domain.size()) - 1;
  const auto some_axes = [&] {
    return static_cast<std::uint64_t>(dice.between(0, static_cast<int64_t>(all)));
  };
  const std::uint64_t reduced = dice.one_in(2) ? (all + 1) / 2 : some_axes();
  op.reduced = dice.one_in(4) ? 0 : reduced;

  std::vector<int> values;
  const auto any = [&] { return values[dice.between(0, std::ssize(values) - 1)]; };
  const auto number = [&](double value) {
    return op.add({constant, dtype, {}, std::bit_cast<int64_t>(value)});
  };
  const auto divided = [&](int value, std::uint64_t axes) {
    return op.add(
        {multiply,
         dtype,
         {value, number(1 / static_cast<double>(reduced_shape(op.domain, ~axes).elements()))}});
  };
  const auto maybe_changed = [&](int value) {
    return dice.one_in(2) ? value
                          : op.add({multiply, dtype, {op.add({tanh, dtype, {value}}), number(3)}});
  };
  const auto keep = [&](int value, std::uint64_t axes) {
    op.add({store, dtype, {value}, std::ssize(op.outputs)});
    op.outputs.push_back({dtype, strides_along(op.domain, axes)});
  };
  for (int64_t i = 0, count = dice.between(1, 3); i < count; ++i) {
    op.inputs.push_back(
        {dtype, strides_along(op.domain, i == 0 || dice.one_in(2) ? all : some_axes(),
                              i > 0 && dice.one_in(6))});
    values.push_back(op.add({load, dtype, {}, i}));
  }
  if (dice.one_in(4))
    values.push_back(op.add(
        {select, dtype, {op.add({less, DType::boolean, {any(), number(0.25)}}), any(), any()}}));

  const bool reads_reductions = dice.one_in(2);
  for (int64_t i = dice.between(1, 6); i > 0; --i) {
    const int last = values.back();
    if (op.reduced != 0 && op.outputs.size() < 3 && dice.one_in(2)) {
      const Opcode code = dice.pick({sum, sum, max, min});
      const int result = op.add({code, dtype, {code == sum ? divided(last, op.reduced) : last}});
      if (reads_reductions) values.push_back(op.add({subtract, dtype, {any(), result}}));
      if (!reads_reductions || dice.one_in(2)) keep(maybe_changed(result), all ^ op.reduced);
    } else if (dice.one_in(2)) {
      values.push_back(
          op.add({dice.pick({negate, abs, relu, tanh, sigmoid, erf, sin}), dtype, {last}}));
    } else {
      values.push_back(
          op.add({dice.pick({add, subtract, multiply, maximum, minimum}), dtype, {last, any()}}));
    }
  }
  if (op.reduced != 0 && op.reduced != all && dice.one_in(4))
    keep(op.add({sum_across, dtype, {divided(any(), all ^ op.reduced)}}), op.reduced);
  if (op.outputs.empty() || !dice.one_in(3)) keep(values.back(), all);
  return op;
}

}  // namespace tarn::conformance
