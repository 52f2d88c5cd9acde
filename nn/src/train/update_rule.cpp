#include "nn/src/train/update_rule.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/src/graph/graph.hpp"
#include "core/src/text.hpp"
#include "tarn/math.hpp"

namespace tarn::nn {
namespace {

/// The updates that were made, which leaves out any that were skipped.
const std::string count_name = "step";

/// The numbers of one update, in f64.
struct Scalars {
  Tensor lr;
  Tensor momentum;
  /// This update included.
  Tensor count;
};

/// From a parameter, its gradient and its moments, which it changes, to its new value.
using Formula = std::function<Tensor(const Tensor& w, Tensor g, Tensors& moments)>;

// Each of these works out its scalars once, for all the parameters that have the same settings.

Formula formula_of(const SGDConfig& config, const Scalars& now, double decay, DType dtype) {
  const Tensor lr = now.lr.to(dtype);
  const Tensor momentum = now.momentum.to(dtype);
  // The first gradient is not dampened.
  const Tensor share = config.dampening == 0
                           ? Tensor()
                           : where(now.count == 1, now.count, 1 - config.dampening).to(dtype);
  return [=](const Tensor& w, Tensor g, Tensors& moments) {
    if (decay != 0) g = g + w * decay;
    if (moments.empty()) return w - g * lr;
    Tensor& velocity = moments[0];
    velocity = velocity * momentum + (share.defined() ? g * share : g);
    return w - (config.nesterov ? g + velocity * momentum : velocity) * lr;
  };
}

template <class Adam>
Formula formula_of(const Adam& config, const Scalars& now, double decay, DType dtype) {
  constexpr bool is_decoupled = std::is_same_v<Adam, AdamWConfig>;
  const double beta2 = config.betas[1];
  const Tensor share = (1 - now.momentum).to(dtype);
  const Tensor step_size = (now.lr / (1 - pow(now.momentum, now.count))).to(dtype);
  const Tensor correction = rsqrt(1 - pow(beta2, now.count)).to(dtype);
  const Tensor shrink = (1 - now.lr * decay).to(dtype);
  return [=, eps = config.eps](const Tensor& w, Tensor g, Tensors& moments) {
    if (!is_decoupled && decay != 0) g = g + w * decay;
    const Tensor& mean = moments[0] = moments[0] + (g - moments[0]) * share;
    const Tensor& square = moments[1] = moments[1] * beta2 + g * (1 - beta2) * g;
    return (is_decoupled && decay != 0 ? w * shrink : w) -
           mean / (sqrt(square) * correction + eps) * step_size;
  };
}

Tensor norm_of(const Tensors& gradients) {
  Tensor total;
  for (const Tensor& gradient : gradients) {
    if (!gradient.defined()) continue;
    const Tensor squares = pow(gradient.to(at_least_f32(gradient.dtype())), 2).sum();
    total = total.defined() ? total + squares : squares;
  }
  return sqrt(total);
}

void check(const UpdateOptions& options) {
  if (options.clip_norm && !(*options.clip_norm > 0))
    throw InvalidArgument("clip_norm must be positive");
  if (options.updates_per_epoch < 1) throw InvalidArgument("updates_per_epoch must be positive");
  if (needs_length(options.schedule) && options.epochs < 1)
    throw InvalidArgument("this schedule needs the run's length; set epochs and updates_per_epoch");
}

}  // namespace

void check(const OptimizerConfig& config, const ScheduleConfig& schedule) {
  std::visit([](const auto& own) { own.check(); }, config);
  std::visit([](const auto& own) { own.check(); }, schedule);
  std::visit(
      Overloaded{[&](const SGDConfig& sgd) {
                   if (sgd.nesterov &&
                       (sgd.dampening != 0 || (sgd.momentum == 0 && !cycles_momentum(schedule))))
                     throw InvalidArgument("SGD: nesterov needs a momentum, and no dampening");
                 },
                 [](const auto& adam) {
                   if (adam.betas.size() != 2 || std::ranges::max(adam.betas) == 1)
                     throw InvalidArgument(adam.type() + ": betas must be two numbers below 1");
                 }},
      config);
}

UpdateRule::UpdateRule(const Module& model, OptimizerConfig config, UpdateOptions options)
    : config_(std::move(config)), options_(std::move(options)) {
  check(config_, options_.schedule);
  check(options_);
  parameters_ = treatments(model, options_.groups,
                           std::visit([](const auto& own) { return own.weight_decay; }, config_));
}

Rates UpdateRule::rates(int64_t update) const {
  const auto own = Overloaded{[](const SGDConfig& sgd) { return Rates{sgd.lr, sgd.momentum}; },
                              [](const auto& adam) { return Rates{adam.lr, adam.betas[0]}; }};
  return rates_at(update, std::visit(own, config_), options_);
}

Tensors UpdateRule::scheduled(int64_t update, const Device& device) const {
  const Rates now = rates(update);
  return {Tensor::full({{}, DType::f64}, now.lr, device),
          Tensor::full({{}, DType::f64}, now.momentum, device)};
}

std::vector<std::string> UpdateRule::moment_names() const {
  const auto* sgd = std::get_if<SGDConfig>(&config_);
  if (sgd == nullptr) return {"exp_avg/", "exp_avg_sq/"};
  if (sgd->momentum == 0 && !cycles_momentum(options_.schedule)) return {};
  return {"momentum_buffer/"};
}

NamedTensors UpdateRule::state_like(const Tensors& parameters) const {
  if (std::ranges::none_of(parameters_, &Treatment::is_trained))
    throw InvalidArgument(
        "there is nothing to train: the model has no parameters, or all are frozen");
  const Device& device = parameters[0].device();
  NamedTensors state{{count_name, Tensor::placeholder({{}, DType::f64}, device)}};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters_[i].is_trained()) continue;
    TensorType type = parameters[i].type();
    type.dtype = at_least_f32(type.dtype);
    for (const std::string& name : moment_names()) {
      if (!state.emplace(name + parameters_[i].path, Tensor::placeholder(type, device)).second)
        throw InvalidArgument(fmt::format("two parameters have the path {}; rename a layer",
                                          in_quotes(parameters_[i].path)));
    }
  }
  return state;
}

Tensor UpdateRule::apply(Carried& carried, Call call) const {
  Tensor norm;
  if (options_.clip_norm || call.checks_norm) {
    norm = norm_of(call.gradients);
    if (call.factor.defined()) norm = norm * call.factor;
    call.is_sound = call.is_sound & is_finite(norm);
  }
  if (options_.clip_norm) {
    const Tensor clip = minimum(*options_.clip_norm / (norm + 1e-6), 1);
    call.factor = call.factor.defined() ? call.factor * clip : clip;
  }
  const auto assign = [&](Tensor& old, const Tensor& value) {
    old = where(call.is_sound, value.to(old.dtype()), old);
  };
  const Tensor count = carried.state.at(count_name) + 1;
  assign(carried.state.at(count_name), count);

  const std::vector<std::string> names = moment_names();
  std::map<std::tuple<double, double, DType>, Formula> formulas;
  // In the order in which the backward pass finishes the gradients.
  for (std::size_t i = parameters_.size(); i-- > 0;) {
    const Treatment& own = parameters_[i];
    if (!own.is_trained()) continue;
    const DType dtype = at_least_f32(carried.parameters[i].dtype());
    Formula& formula = formulas[{own.lr_factor, own.weight_decay, dtype}];
    if (!formula) {
      const Scalars now{call.rates[0] * own.lr_factor, call.rates[1], count};
      formula = std::visit(
          [&](const auto& config) { return formula_of(config, now, own.weight_decay, dtype); },
          config_);
    }
    Tensor gradient = call.gradients[i].to(dtype);
    if (call.factor.defined()) gradient = gradient * call.factor.to(dtype);
    Tensors moments;
    for (const std::string& name : names) moments.push_back(carried.state.at(name + own.path));
    assign(carried.parameters[i], formula(carried.parameters[i].to(dtype), gradient, moments));
    for (std::size_t k = 0; k < names.size(); ++k)
      assign(carried.state.at(names[k] + own.path), moments[k]);
  }
  return norm;
}

Tensor is_finite(const Tensor& x) { return abs(x) < INFINITY; }

NamedTensors zeros_like(NamedTensors placeholders) {
  for (auto& [name, tensor] : placeholders)
    tensor = Tensor::full(tensor.type(), 0, tensor.device());
  return placeholders;
}

}  // namespace tarn::nn
