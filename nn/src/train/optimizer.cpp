#include <fmt/format.h>

#include <cmath>

#include "core/src/text.hpp"
#include "nn/src/modules/bindings.hpp"
#include "nn/src/tensor_lists.hpp"
#include "nn/src/train/update_rule.hpp"

namespace tarn::nn {
namespace {

const std::string position_name = "schedule_position";

/// The parameters stay in their own types.
std::vector<InPlace::Slot> slots_for(const Parameters& parameters, const UpdateRule& rule) {
  std::vector<InPlace::Slot> slots;
  for (const auto& [path, parameter] : parameters)
    slots.push_back({path, parameter->value.type(), rule.parameters()[slots.size()].is_trained()});
  return slots;
}

Device device_of(const Parameters& parameters) {
  return parameters.empty() ? Device() : parameters[0].second->value.device();
}

}  // namespace

struct Optimizer::Parts {
  Parts(Module& model, const OptimizerConfig& config, const UpdateOptions& options)
      : rule(model, config, options),
        in_place(model, device_of(model.parameters()), slots_for(model.parameters(), rule),
                 {.use_graph = false}),
        like(in_place.placeholders()) {
    in_place.state = zeros_like(rule.state_like(like));
  }

  /// In the order of the parameters.
  Tensors listed(const NamedTensors& gradients) const {
    Tensors list(like.size());
    for (std::size_t i = 0; i < like.size(); ++i) {
      const Treatment& own = rule.parameters()[i];
      if (!own.is_trained()) continue;
      const auto found = gradients.find(own.path);
      if (found == gradients.end() || found->second.shape() != like[i].shape())
        throw InvalidArgument(fmt::format("{} needs a gradient of shape {}", in_quotes(own.path),
                                          to_string(like[i].shape())));
      const Tensor& gradient = found->second;
      if (!gradient.device().shares_memory_with(in_place.device()) ||
          gradient.dtype() != like[i].dtype()) {
        throw InvalidArgument(
            fmt::format("the gradient of {} is {} on {}, but the parameter was {} on {} when the "
                        "optimiser was made",
                        in_quotes(own.path), to_string(gradient.dtype()), gradient.device().name(),
                        to_string(like[i].dtype()), in_place.device().name()));
      }
      list[i] = gradient.to(in_place.device()).to(like[i].memory_format());
    }
    return list;
  }

  UpdateRule rule;
  InPlace in_place;
  Tensors like;
  int64_t updates = 0;
};

Optimizer::Optimizer(ChangingModel model, const OptimizerConfig& config,
                     const UpdateOptions& options)
    : parts_(std::make_unique<Parts>(model.model, config, options)) {}
Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

Optimizer::Parts& Optimizer::parts() const {
  if (parts_ == nullptr) throw InvalidArgument("this optimiser was moved from");
  return *parts_;
}

void Optimizer::step(const NamedTensors& gradients) {
  Parts& own = parts();
  const Device& device = own.in_place.device();
  const auto update = [&](Carried& carried, Tensors inputs) {
    const Tensors listed = take_first(inputs, carried.parameters.size());
    return Tensors{
        own.rule.apply(carried, {listed, inputs, Tensor::full({{}, DType::boolean}, 1, device)})};
  };
  const Tensor norm = own.in_place.run(
      update, joined({own.listed(gradients), own.rule.scheduled(own.updates, device)}), {})[0];
  if (norm.defined() && !std::isfinite(norm.to_vector<double>()[0]))
    throw Diverged(fmt::format("the gradients of step {} are not finite", own.updates + 1));
  ++own.updates;
}

double Optimizer::learning_rate() const { return parts().rule.rates(parts().updates).lr; }

NamedTensors Optimizer::state() const {
  const InPlace& in_place = parts().in_place;
  NamedTensors state = in_place.copied(in_place.state, in_place.state);
  state[position_name] = Tensor::from<int64_t>({}, {parts().updates});
  return state;
}

void Optimizer::set_state(const NamedTensors& state) {
  NamedTensors rest = state;
  const auto position = rest.extract(position_name);
  if (position.empty() || position.mapped().shape().elements() != 1)
    throw InvalidArgument("the optimiser's state has no " + in_quotes(position_name));
  Parts& own = parts();
  own.in_place.state = own.in_place.copied(rest, own.in_place.state);
  own.updates = position.mapped().to_vector<int64_t>()[0];
}

}  // namespace tarn::nn
