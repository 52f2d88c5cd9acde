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

Pool in_double_with_indices(Pool op) {
  op.x.dtype = DType::f64;
  if (op.pooling.kind == PoolKind::max) op.winners = Winners::indices_i64;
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

}  // namespace

Report check_pool(const Device& device, const Pool& op, std::uint64_t seed) {
  Report report;
  Dice dice(~seed);
  const std::optional<Plan> plan = plan_or_skip(device, op, dice, report);
  if (!plan) return report;
  const Tensor x = awkward_values(op.x, dice);
  const Trial trial(device, *plan, {x}, dice);

  const Pool exact = in_double_with_indices(op);
  const std::vector<Tensor> expected = run_reference(exact, {x});
  const bool is_max = op.pooling.kind == PoolKind::max;
  const bool has_indices = op.winners == Winners::indices_i32 || op.winners == Winners::indices_i64;
  const Tensor scale = is_max ? Tensor() : run_reference(exact, {magnitudes(x)})[0];
  record(
      report, *plan, seed,
      {trial.damage, mismatch("y", trial.outputs[0], expected[0], scale, allowed_error(op, false)),
       has_indices ? mismatch("indices", trial.outputs[1], expected[1]) : ""});

  if (has_indices) {
    Tensor indices = expected[1].to(trial.outputs[1].dtype());
    if (dice.one_in(3)) indices = with_wrong_ones(indices, op.pooling.input_cells(), dice);
    check_backward(device, op, indices, indices, dice, seed, report);
  } else {
    const Tensor& source = op.winners == Winners::saved ? trial.outputs[1] : x;
    check_backward(device, op, source, is_max ? expected[1] : x, dice, seed, report);
  }
  return report;
}

}  // namespace tarn::conformance
