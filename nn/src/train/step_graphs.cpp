#include "nn/src/train/step_graphs.hpp"

#include "nn/src/train/whole_batch.hpp"
#include "tarn/math.hpp"

namespace tarn::nn {
namespace {

// Loss scaling as in PyTorch's GradScaler. The scale halves when gradients overflow, which skips
// the update, and doubles after a streak of updates without that.
constexpr double first_scale = 65536;
constexpr double largest_scale = 0x1p60;
constexpr int streak_to_grow = 2000;
constexpr const char* streak_name = "loss_scale_streak";

void adjust_scale(NamedTensors& state, const Tensor& is_sound, const Tensor& fits) {
  Tensor& scale = state.at(StepGraphs::scale_name);
  Tensor& streak = state.at(streak_name);
  const Tensor grows = streak + 1 >= streak_to_grow;
  const Tensor grown = where(grows, minimum(scale * 2, largest_scale), scale);
  scale = where(is_sound, where(fits, grown, scale * 0.5), scale);
  streak = where(is_sound, where(fits & !grows, streak + 1, 0), streak);
}

Tensor one_number(const Tensor& loss) {
  if (loss.shape().elements() != 1)
    throw InvalidArgument("a loss must be one number, but it is " + to_string(loss.type()));
  return loss.reshape({});
}

StepGraphs::Results results_of(const Differentiation::Results& pass) {
  const BatchShare* share = BatchShare::current();
  const Tensor loss = one_number(pass.loss);
  if (share == nullptr) return {loss, {}, pass.outputs};
  return {whole_loss(*share, loss), {}, own_outputs(*share, pass.outputs)};
}

}  // namespace

NamedTensors StepGraphs::state_like(const Tensors& parameters) const {
  NamedTensors state = rule.state_like(parameters);
  if (scales_loss())
    state[scale_name] = state[streak_name] = Tensor::placeholder({}, parameters[0].device());
  for (std::size_t i = 0; accumulates && i < parameters.size(); ++i) {
    const Treatment& own = rule.parameters()[i];
    if (own.is_trained()) state[sum_prefix + own.path] = parameters[i];
  }
  return state;
}

NamedTensors StepGraphs::first_state(const Tensors& parameters) const {
  NamedTensors state = zeros_like(state_like(parameters));
  if (scales_loss()) state[scale_name] = Tensor::full({}, first_scale, parameters[0].device());
  return state;
}

Differentiation StepGraphs::differentiation(const Parameters& parameters) const {
  Differentiation function{model, loss, parameters};
  for (const Treatment& own : rule.parameters()) function.frozen.push_back(own.is_frozen);
  function.compute_type = dtype;
  return function;
}

Tensor StepGraphs::update(Carried& carried, UpdateRule::Call call) const {
  if (!scales_loss()) return rule.apply(carried, call);
  const Tensor& scale = carried.state.at(scale_name);
  call.factor = call.factor.defined() ? call.factor / scale : 1 / scale;
  call.checks_norm = true;
  Tensor norm = rule.apply(carried, call);
  adjust_scale(carried.state, call.is_sound, is_finite(norm));
  return norm;
}

Differentiation::Results StepGraphs::passes(const Carried& carried, const Batch& batch,
                                            const Tensor& key) const {
  const BatchShare* share = BatchShare::current();
  Tensor scale = scales_loss() ? carried.state.at(scale_name) : Tensor();
  if (share != nullptr) scale = scale.defined() ? scale * weight_of(*share) : weight_of(*share);
  const Parameters parameters = model.parameters();
  Differentiation::Results pass =
      differentiation(parameters)
          .both_passes({key, batch.inputs, carried.parameters, batch.targets, scale});
  detail::Whereabouts::require_registered(model);

  const Tensors statistics = std::exchange(pass.statistics, Tensors(parameters.size()));
  auto statistic = statistics.begin();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Treatment& own = rule.parameters()[i];
    const Tensor& old = carried.parameters[i];
    if (own.is_learned) continue;
    const Tensor& updated = *statistic++;
    if (!own.is_frozen && updated.identity() != old.identity())
      pass.statistics[i] = updated.to(old.dtype());
  }
  if (share != nullptr) {
    take_from_first(*share, pass.statistics);
    sum_gradients(*share, pass.gradients, carried.parameters, bucket_bytes);
  }
  return pass;
}

StepGraphs::Results StepGraphs::learn(Carried& carried, const Batch& batch, const Tensor& key,
                                      const Tensors& rates) const {
  const Differentiation::Results pass = passes(carried, batch, key);
  Results results = results_of(pass);
  Tensor is_sound = is_finite(results.loss) & indices_are_valid();

  if (!accumulates) results.norm = update(carried, {pass.gradients, rates, is_sound});
  // An overflow of scaled gradients is no error, and says nothing against the forward pass.
  if (results.norm.defined() && !scales_loss()) is_sound = is_sound & is_finite(results.norm);
  const BatchShare* share = BatchShare::current();
  const Operand samples = share != nullptr ? Operand(share->facts.total) : batch.size();
  for (std::size_t i = 0; i < carried.parameters.size(); ++i) {
    const Treatment& own = rule.parameters()[i];
    if (pass.statistics[i].defined()) {
      carried.parameters[i] = where(is_sound, pass.statistics[i], carried.parameters[i]);
    } else if (accumulates && own.is_trained()) {
      Tensor& sum = carried.state.at(sum_prefix + own.path);
      sum = where(is_sound, sum + pass.gradients[i] * samples, sum);
    }
  }
  return results;
}

StepGraphs::Results StepGraphs::update_from_sums(Carried& carried, const Tensor& samples,
                                                 const Tensors& rates) const {
  Tensors sums;
  for (const Treatment& own : rule.parameters())
    sums.push_back(own.is_trained() ? carried.state.at(sum_prefix + own.path) : Tensor());
  const Tensor has_samples = samples > 0;
  const Tensor norm = update(carried, {sums, rates, has_samples, 1 / samples});
  for (auto& [name, sum] : carried.state) {
    if (name.starts_with(sum_prefix)) sum = where(has_samples, 0, sum);
  }
  return {.norm = norm};
}

StepGraphs::Results StepGraphs::evaluate(const Carried& carried, const Batch& batch) const {
  const Parameters parameters = model.parameters();
  return results_of(
      differentiation(parameters).forward({{}, batch.inputs, carried.parameters, batch.targets}));
}

}  // namespace tarn::nn
