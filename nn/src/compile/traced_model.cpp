#include "nn/src/compile/traced_model.hpp"

#include <algorithm>

#include "core/src/graph/trace.hpp"
#include "nn/src/modules/bindings.hpp"

namespace tarn::nn {

TracedModel::TracedModel(const Module& model, const std::vector<TensorType>& inputs,
                         const Device& device, bool with_values, const std::vector<int>& gaps,
                         const Tensors& read) {
  Trace trace(device.on_stream(nullptr), with_values);
  Tensors traced;
  for (const TensorType& type : inputs) traced.push_back(trace.input(type));
  for (std::size_t i = 0; i < read.size(); ++i) traced[i] = read[i].defined() ? read[i] : traced[i];
  for (const int gap : gaps) traced.emplace(traced.begin() + gap);

  const auto floating = std::ranges::find_if(inputs, is_floating, &TensorType::dtype);
  const Parameters parameters = model.parameters();
  Tensors constants;
  for (const auto& [path, parameter] : parameters) {
    const DType dtype = floating != inputs.end() ? floating->dtype : parameter->value.dtype();
    constants.push_back(
        trace.constant(parameter->value, parameter->at_least_f32 ? at_least_f32(dtype) : dtype));
  }
  const Bindings bindings(parameters, constants);
  CallLog log;
  try {
    graph = trace.finish(model.forward_all(traced));
  } catch (const InvalidArgument&) {
    error = std::current_exception();
    graph = std::move(trace.graph);
  }
  calls = std::move(log.calls);
  failed_call = log.failed_call;
}

}  // namespace tarn::nn
