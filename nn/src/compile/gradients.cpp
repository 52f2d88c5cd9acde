#include "tarn/nn/gradients.hpp"

#include <algorithm>

#include "core/src/autodiff/tape.hpp"
#include "core/src/graph/program_cache.hpp"
#include "nn/src/modules/bindings.hpp"

namespace tarn::nn {
namespace {

/// Takes `count` tensors off the front.
Tensors take_first(Tensors& tensors, std::size_t count) {
  const auto end = tensors.begin() + static_cast<std::ptrdiff_t>(count);
  Tensors front(tensors.begin(), end);
  tensors.erase(tensors.begin(), end);
  return front;
}

Tensors joined(std::initializer_list<Tensors> parts) {
  Tensors all;
  for (const Tensors& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// A call as a function of tensors alone, which can run at once or be traced.
struct Differentiation {
  const Module& model;
  const Loss& loss;
  const Parameters& parameters;
  std::size_t input_count;
  bool for_inputs;

  /// From the key, the inputs, the parameters and the targets, it gives the loss, the gradients of
  /// the inputs and of the parameters, the statistics and the outputs. What is not wanted is
  /// undefined.
  Tensors operator()(Tensors arguments) const {
    const Tensor key = take_first(arguments, 1)[0];
    const Tensors sources = take_first(arguments, input_count + parameters.size());
    std::vector wanted(input_count, for_inputs);
    for (const auto& [path, parameter] : parameters) wanted.push_back(parameter->learned);

    Tensors outputs, statistics, value;
    const auto forward = [&](Tensors watched) {
      const Tensors inputs = take_first(watched, input_count);
      for (const auto& [path, parameter] : parameters) {
        if (parameter->learned) Tape::forbid(parameter->value, path);
      }
      {
        const Bindings bindings(parameters, watched, key);
        outputs = model.forward_all(inputs);
        statistics = bindings.statistics(parameters);
      }
      // The loss may read the parameters, but a model that it runs is not in training.
      const Bindings bindings(parameters, watched);
      return Tensors{loss(outputs, arguments)};
    };
    const Tape tape(forward, sources, wanted, value);
    const Tensors gradients = laid_out_like(tape.backward({unit_gradient(value[0])}), sources);
    if (!key.defined()) std::ranges::fill(statistics, Tensor());
    return joined({value, gradients, statistics, for_inputs ? outputs : Tensors()});
  }
};

}  // namespace

struct ValueAndGrad::Programs : ProgramCache {
  using ProgramCache::ProgramCache;
};

ValueAndGrad::ValueAndGrad(WholeModel model, Loss loss)
    : model_(&model.model), loss_(std::move(loss)) {}

AllGradients ValueAndGrad::call(const Tensors& inputs, const Tensors& targets, Training* training,
                                bool for_inputs) const {
  if (!loss_) throw InvalidArgument("this function has no loss, or was moved from");
  detail::Whereabouts::require_registered(*model_);
  const Parameters parameters = model_->parameters();
  const Differentiation function{*model_, loss_, parameters, inputs.size(), for_inputs};
  const Tensor key = training != nullptr ? key_of(*training, device_for(inputs)) : Tensor();
  const Tensors arguments = joined({{key}, inputs, current_values(parameters, training), targets});
  Tensors results = programs_ != nullptr ? programs_->run(function, arguments,
                                                          {std::ssize(inputs), for_inputs ? 1 : 0})
                                         : function(arguments);
  // The call may have met such a layer for the first time.
  detail::Whereabouts::require_registered(*model_);

  AllGradients all{take_first(results, 1)[0], {}, take_first(results, inputs.size()), {}};
  const Tensors gradients = take_first(results, parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (gradients[i].defined()) all.parameters[parameters[i].first] = gradients[i];
  }
  const Tensors statistics = take_first(results, parameters.size() - all.parameters.size());
  if (training != nullptr) advance(*training, parameters, statistics);
  all.outputs = std::move(results);
  return all;
}

AllGradients ValueAndGrad::all(const Tensors& inputs, const Tensors& targets,
                               Training* training) const {
  return call(inputs, targets, training, true);
}

LossAndGradients ValueAndGrad::operator()(const Tensor& x, const Tensor& target) const {
  AllGradients result = call({x}, {target}, nullptr, false);
  return {result.loss, std::move(result.parameters)};
}

LossAndGradients ValueAndGrad::operator()(const Tensor& x, const Tensor& target,
                                          Training& training) const {
  AllGradients result = call({x}, {target}, &training, false);
  return {result.loss, std::move(result.parameters)};
}

ValueAndGrad value_and_grad(WholeModel model,
                            std::function<Tensor(const Tensor& y, const Tensor& target)> loss) {
  return {model, [loss = std::move(loss)](const Tensors& outputs, const Tensors& targets) {
            if (outputs.size() != 1 || targets.size() != 1)
              throw InvalidArgument(
                  "this loss takes one output and one target; write it for lists of tensors");
            return loss(outputs[0], targets[0]);
          }};
}

ValueAndGrad compile(ValueAndGrad function, const CompileOptions& options) {
  function.programs_ = std::make_shared<ValueAndGrad::Programs>(
      32, BuildOptions{.tune = true, .allow_tf32 = options.allow_tf32});
  return function;
}

}  // namespace tarn::nn
