#include "nn/src/onnx/run.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/program_cache.hpp"
#include "core/src/text.hpp"
#include "nn/src/modules/bindings.hpp"
#include "nn/src/modules/running.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

/// One call of a model.
class Run {
 public:
  Run(const Schedule& schedule, const Parameters& parameters, const Tensors& inputs)
      : schedule_(schedule), network_(schedule.network) {
    if (inputs.size() != network_.inputs.size())
      throw InvalidArgument(
          fmt::format("it takes {} inputs, but got {}", network_.inputs.size(), inputs.size()));
    for (const Slot& slot : network_.slots) frame_.values.push_back({slot.stored, true});
    Tensors data;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      check(i, inputs[i]);
      if (!network_.inputs[i].is_read) data.push_back(inputs[i]);
    }
    frame_.device = device_for(data.empty() ? inputs : data);
    frame_.is_traced = std::ranges::any_of(inputs, is_traced);
    frame_.own_type = network_.own_type;
    frame_.compute_type = compute_type(inputs, parameters);
    for (std::size_t i = 0; i < inputs.size(); ++i) bind_input(i, inputs[i]);
    for (std::size_t i = 0; i < parameters.size(); ++i)
      bind_parameter(schedule.parameters[i], *parameters[i].second);
  }

  Tensors outputs_of(const Module& model) && {
    for (const AnyModule& child : model.children()) run(*child);
    run_until(network_.graph.nodes.size());
    Tensors outputs;
    for (const Id id : network_.graph.outputs) {
      const Value& value = frame_.values[id];
      if (value.items != nullptr) throw Unsupported("an output is a sequence, and not a tensor");
      // The caller may write to it, which must not change the model.
      const bool is_shared = !frame_.is_traced && (value.is_known || value.parameter != nullptr);
      outputs.push_back(is_shared ? frame_.data(value).clone() : frame_.data(value));
    }
    return outputs;
  }

 private:
  void check(std::size_t position, const Tensor& input) const {
    const DeclaredInput& declared = network_.inputs[position];
    const auto is_allowed = [](int64_t wanted, int64_t given) {
      return wanted < 0 || wanted == given;
    };
    const bool has_shape =
        input.defined() &&
        (!declared.shape || std::ranges::equal(*declared.shape, input.shape(), is_allowed));
    if (has_shape && (is_floating(declared.dtype) || !is_floating(input.dtype()))) return;
    const bool has_other_batch = input.defined() && declared.shape && !input.shape().empty() &&
                                 !declared.shape->empty() &&
                                 !is_allowed(declared.shape->front(), input.shape()[0]);
    std::vector<std::string> axes = network_.axis_names[position];
    for (std::size_t i = 0; declared.shape && i < axes.size(); ++i) {
      if ((*declared.shape)[i] >= 0 || axes[i].empty())
        axes[i] = (*declared.shape)[i] < 0 ? "any" : std::to_string((*declared.shape)[i]);
    }
    throw InvalidArgument(fmt::format(
        "the input {} is {}, but the file declares {} {}{}",
        in_quotes(network_.slots[network_.graph.inputs[position]].name),
        input.defined() ? to_string(TensorType{input.shape(), input.dtype()}) : "missing",
        to_string(declared.dtype),
        declared.shape ? printable(fmt::format("[{}]", fmt::join(axes, ", "))) : "in any shape",
        has_other_batch ? "; for other batches, export the model with a dynamic axis" : ""));
  }

  DType compute_type(const Tensors& inputs, const Parameters& parameters) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (network_.inputs[i].dtype == network_.own_type && !network_.inputs[i].is_read &&
          is_floating(inputs[i].dtype()))
        return inputs[i].dtype();
    }
    for (const auto& [path, parameter] : parameters) {
      if (!parameter->at_least_f32) return Bindings::value_of(*parameter).dtype();
    }
    return network_.own_type;
  }

  void bind_input(std::size_t position, const Tensor& input) {
    const DeclaredInput& declared = network_.inputs[position];
    frame_.values[network_.graph.inputs[position]] =
        declared.is_read && !input.is_placeholder()
            ? Value{input.to(Device()).to(declared.dtype).clone(), true}
            : Value{input.to(frame_.computed(declared.dtype))};
  }

  void bind_parameter(Id id, const Parameter& parameter) {
    const Tensor& value = Bindings::value_of(parameter);
    const DType dtype = frame_.computed(network_.slots[id].parameter_type);
    // A norm takes its parameters in any type.
    const bool stays = parameter.at_least_f32 && size_of(dtype) == 2;
    frame_.values[id] = {.tensor = stays ? value : value.to(dtype), .parameter = &parameter};
  }

  Tensors run(const Module& module) {
    const std::optional<std::size_t> position = static_cast<const Placed&>(module).position;
    if (position) run_until(*position);
    return run_as(module, [&] {
      Tensors outputs;
      for (const AnyModule& child : module.children()) outputs = run(*child);
      if (!position) return outputs;
      const Node& node = network_.graph.nodes[*position];
      frame_.run(node);
      for (const Id id : node.outputs) {
        const Value& value = frame_.values[id];
        for (const Value& item : value.items != nullptr ? *value.items : Values{value})
          outputs.push_back(item.tensor);
      }
      finish_node();
      return outputs;
    });
  }

  void run_until(std::size_t end) {
    while (next_ < end) {
      const Node& node = network_.graph.nodes[next_];
      try {
        frame_.run(node);
      } catch (Error& error) {
        error.locate(printable(
            fmt::format("{} ({})", node.outputs.empty() ? "" : network_.slots[node.outputs[0]].name,
                        node.op->name)));
        throw;
      }
      finish_node();
    }
  }

  void finish_node() {
    for (const Id id : schedule_.ends[next_++]) frame_.values[id] = {};
  }

  const Schedule& schedule_;
  const Network& network_;
  Frame frame_;
  std::size_t next_ = 0;
};

}  // namespace

Tensors run_model(const Module& model, const Schedule& schedule, const Tensors& inputs) {
  return Run(schedule, model.parameters(), inputs).outputs_of(model);
}

}  // namespace tarn::nn::onnx
