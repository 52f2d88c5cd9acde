#include <cmath>
#include <limits>

#include "conformance/src/harness.hpp"

namespace tarn::conformance {
namespace {

/// The error that a sum may have, as a fraction of the sum of its terms' magnitudes.
double allowed_error(const Pool& op, bool backward) {
  double terms = 1;
  for (const Axis& axis : op.pooling.axes) {
    const int64_t overlapping =
        axis.adaptive ? axis.output / axis.input + 2 : std::min(axis.kernel, axis.output);
    terms *= static_cast<double>(backward ? overlapping : std::min(axis.kernel, axis.input));
  }
  const double error = (4 + std::sqrt(terms)) * summing_epsilon(op.x.dtype);
  // A power multiplies the relative error of its base.
  return op.pooling.kind == PoolKind::lp ? 4 * op.pooling.p * error : error;
}

bool has_indices(const Pool& op) {
  return op.winners == Winners::indices_i32 || op.winners == Winners::indices_i64;
}

Pool in_double_with_indices(Pool op) {
  op.x.dtype = DType::f64;
  if (op.pooling.has_winners()) op.winners = Winners::indices_i64;
  return op;
}

/// Replaces some indices by others that a careless caller might pass, near and far.
Tensor with_wrong_ones(const Tensor& indices, int64_t cells, Dice& dice) {
  std::vector<int64_t> values = indices.to_vector<int64_t>();
  for (int64_t& value : values) {
    if (!dice.one_in(4)) continue;
    value = dice.pick<int64_t>({value + 1, value - 1, dice.between(0, cells), cells, -1, -cells - 2,
                                value + 256, value + (int64_t{1} << 32),
                                std::numeric_limits<int64_t>::min()});
  }
  return Tensor::from(indices.shape(), values, reference()).to(indices.dtype());
}

/// `source` is what the device's backward takes after dy; `exact_source` is the reference's.
void check_backward(const Device& device, const Pool& op, const Tensor& source,
                    const Tensor& exact_source, Dice& dice, std::uint64_t seed, Report& report) {
  const double factor = dice.pick({0.0, 0.0, 0.0, 1.0, -0.5});
  const std::optional<Plan> plan = plan_or_skip(device, PoolBackward{op, factor}, dice, report);
  if (!plan) return;
  const bool is_lp = op.pooling.kind == PoolKind::lp;
  const Tensor dy =
      is_lp || !dice.one_in(3) ? plain_values(op.y(), dice) : awkward_values(op.y(), dice);
  const Tensor old = factor == 0 ? Tensor() : plain_values(op.x, dice);
  const Trial trial(device, *plan, {dy, source}, dice, old);

  const Pool exact = in_double_with_indices(op);
  const Tensor dx = run_reference(PoolBackward{exact, factor}, {dy, exact_source}, old)[0];
  const Tensor scale =
      run_reference(PoolBackward{exact, std::abs(factor)},
                    {magnitudes(dy), is_lp ? magnitudes(exact_source) : exact_source},
                    old.defined() ? magnitudes(old) : old)[0];
  const double slack = allowed_error(op, true) + (is_lp ? allowed_error(op, false) : 0);
  record(report, *plan, seed, {trial.damage, mismatch("dx", trial.outputs[0], dx, scale, slack)});
}

/// Over the whole range, or else a few neighbours at one end of it, which make many ties.
Tensor integer_values(const TensorType& type, Dice& dice) {
  const int64_t spread = dice.pick({255, 255, 1, 3});
  const int64_t least = (type.dtype == DType::i8 ? -128 : 0) + (dice.one_in(2) ? 0 : 255 - spread);
  std::vector<int64_t> values(type.shape.elements());
  for (int64_t& value : values) value = dice.between(least, least + spread);
  return Tensor::from(type.shape, values, reference()).to(type.dtype).to(type.format);
}

/// Their results are exact, and they have no gradient.
void check_integers(const Device& device, const Pool& op, const Plan& plan, Dice& dice,
                    std::uint64_t seed, Report& report) {
  const Tensor x = integer_values(op.x, dice);
  const Trial trial(device, plan, {x}, dice);
  const std::vector<Tensor> expected = run_reference(op, {x});
  record(report, plan, seed,
         {trial.damage, mismatch("y", trial.outputs[0], expected[0]),
          has_indices(op) ? mismatch("indices", trial.outputs[1], expected[1]) : ""});
}

}  // namespace

Report check_pool(const Device& device, const Pool& op, std::uint64_t seed) {
  Report report;
  Dice dice(~seed);
  const std::optional<Plan> plan = plan_or_skip(device, op, dice, report);
  if (!plan) return report;
  if (!is_floating(op.x.dtype)) {
    check_integers(device, op, *plan, dice, seed, report);
    return report;
  }
  const Tensor x =
      op.pooling.kind == PoolKind::min ? -awkward_values(op.x, dice) : awkward_values(op.x, dice);
  const Trial trial(device, *plan, {x}, dice);

  const Pool exact = in_double_with_indices(op);
  const std::vector<Tensor> expected = run_reference(exact, {x});
  const bool has_winners = op.pooling.has_winners();
  const Tensor scale = has_winners ? Tensor() : run_reference(exact, {magnitudes(x)})[0];
  record(
      report, *plan, seed,
      {trial.damage, mismatch("y", trial.outputs[0], expected[0], scale, allowed_error(op, false)),
       has_indices(op) ? mismatch("indices", trial.outputs[1], expected[1]) : ""});

  if (has_indices(op)) {
    Tensor indices = expected[1].to(trial.outputs[1].dtype());
    if (dice.one_in(3)) indices = with_wrong_ones(indices, op.pooling.input_cells(), dice);
    check_backward(device, op, indices, indices, dice, seed, report);
  } else {
    const Tensor& source = op.winners == Winners::saved ? trial.outputs[1] : x;
    check_backward(device, op, source, has_winners ? expected[1] : x, dice, seed, report);
  }
  return report;
}

}  // namespace tarn::conformance
