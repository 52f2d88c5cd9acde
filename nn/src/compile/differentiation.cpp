#include "nn/src/compile/differentiation.hpp"

#include "core/src/autodiff/tape.hpp"

namespace tarn::nn {
namespace {

bool holds_floats(const Tensor& tensor) { return tensor.defined() && is_floating(tensor.dtype()); }

}  // namespace

Differentiation::Results Differentiation::forward(const Arguments& arguments) const {
  Tensors inputs = arguments.inputs;
  Tensors values = arguments.values;
  if (compute_type) {
    for (Tensor& input : inputs) input = holds_floats(input) ? input.to(*compute_type) : input;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!parameters[i].second->at_least_f32) values[i] = values[i].to(*compute_type);
    }
  }
  Results results;
  {
    Bindings bindings(parameters, values, arguments.key);
    for (std::size_t i = 0; i < frozen.size(); ++i) {
      if (frozen[i] && !parameters[i].second->learned) bindings.freeze(*parameters[i].second);
    }
    results.outputs = model.forward_all(inputs);
    results.statistics = bindings.statistics(parameters);
  }
  for (Tensor& output : results.outputs) {
    if (compute_type && holds_floats(output)) output = output.to(at_least_f32(output.dtype()));
  }
  // The loss may read the parameters, but a model that it runs is not in training.
  const Bindings bindings(parameters, arguments.values);
  results.loss = loss(results.outputs, arguments.targets);
  return results;
}

Differentiation::Results Differentiation::both_passes(const Arguments& arguments) const {
  const Tensors sources = joined({arguments.inputs, arguments.values});
  std::vector wanted(arguments.inputs.size(), for_inputs);
  for (std::size_t i = 0; i < parameters.size(); ++i)
    wanted.push_back(parameters[i].second->learned && (frozen.empty() || !frozen[i]));

  Results results;
  const auto taped = [&](Tensors watched) {
    for (const auto& [path, parameter] : parameters) {
      if (parameter->learned) Tape::forbid(parameter->value, path);
    }
    const Tensors inputs = take_first(watched, arguments.inputs.size());
    results = forward({arguments.key, inputs, watched, arguments.targets});
    return Tensors{results.loss};
  };
  Tensors value;
  const Tape tape(taped, sources, wanted, value);
  Tensor seed = unit_gradient(value[0]);
  if (arguments.scale.defined()) seed = seed * arguments.scale;
  results.gradients = laid_out_like(tape.backward({seed}), sources);
  results.input_gradients = take_first(results.gradients, arguments.inputs.size());
  return results;
}

}  // namespace tarn::nn
