#include "tarn/nn/gradients.hpp"

#include <algorithm>

#include "core/src/graph/program_cache.hpp"
#include "nn/src/compile/build_options.hpp"
#include "nn/src/compile/differentiation.hpp"
#include "nn/src/compile/watched_loss.hpp"

namespace tarn::nn {
namespace {

/// A call as a function of tensors alone. From the key, the inputs, the parameters and the targets,
/// it gives the loss, the gradients of the inputs and of the parameters, the statistics and the
/// outputs. What is not wanted is undefined.
Tensors flat_call(const Differentiation& function, std::size_t input_count, Tensors arguments) {
  Differentiation::Arguments call{.key = take_first(arguments, 1)[0]};
  call.inputs = take_first(arguments, input_count);
  call.values = take_first(arguments, function.parameters.size());
  call.targets = std::move(arguments);
  Differentiation::Results results = function.both_passes(call);
  if (!call.key.defined()) std::ranges::fill(results.statistics, Tensor());
  return joined({{results.loss},
                 results.input_gradients,
                 results.gradients,
                 results.statistics,
                 function.for_inputs ? results.outputs : Tensors()});
}

}  // namespace

struct ValueAndGrad::Programs : ProgramCache {
  Programs(const BuildOptions& options, const Module& model, Loss given)
      : ProgramCache(32, options), watched(model, std::move(given)) {}

  WatchedLoss watched;
  Loss loss = watched.function();
};

ValueAndGrad::ValueAndGrad(WholeModel model, Loss loss)
    : model_(&model.model), loss_(std::move(loss)) {}

AllGradients ValueAndGrad::call(const Tensors& inputs, const Tensors& targets, Training* training,
                                bool for_inputs) const {
  if (!loss_) throw InvalidArgument("this function has no loss, or was moved from");
  detail::Whereabouts::require_registered(*model_);
  const Parameters parameters = model_->parameters();
  const Loss& loss = programs_ != nullptr ? programs_->loss : loss_;
  const auto function = [&](const Tensors& arguments) {
    return flat_call({*model_, loss, parameters, for_inputs}, inputs.size(), arguments);
  };
  const Tensor key = training != nullptr ? key_of(*training, device_for(inputs)) : Tensor();
  const Tensors arguments = joined({{key}, inputs, current_values(parameters, training), targets});
  const auto program = [&] {
    return programs_->run(function, arguments, {std::ssize(inputs), for_inputs ? 1 : 0});
  };
  Tensors results = programs_ != nullptr ? programs_->watched.run(program) : function(arguments);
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

Loss for_lists(SingleLoss loss) {
  if (!loss) return {};
  return [loss = std::move(loss)](const Tensors& outputs, const Tensors& targets) {
    if (outputs.size() != 1 || targets.size() != 1)
      throw InvalidArgument(
          "this loss takes one output and one target; write it for lists of tensors");
    return loss(outputs[0], targets[0]);
  };
}

ValueAndGrad compile(ValueAndGrad function, const CompileOptions& options) {
  BuildOptions building = build_options(options);
  // A recording would copy every parameter at each call.
  building.replays = false;
  function.programs_ =
      std::make_shared<ValueAndGrad::Programs>(building, *function.model_, function.loss_);
  return function;
}

}  // namespace tarn::nn
