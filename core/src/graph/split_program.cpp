#include "core/src/graph/split_program.hpp"

#include <algorithm>
#include <set>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/scratch.hpp"

namespace tarn {
namespace {

/// Both passes in one graph, which has no outputs yet.
struct Whole {
  Graph graph;
  std::size_t forward_nodes = 0;
  /// The values of the inputs and the results, with the strides that the caller stores them in.
  std::vector<std::optional<std::pair<ValueId, Shape>>> operands;
  /// The new values of the updated inputs, and then the results.
  std::vector<ValueId> outputs;
  ValueId dy = 0;
  std::vector<ValueId> gradients;
};

Whole trace_both(const SplitProgram::Function& function, const SplitProgram::Inputs& inputs,
                 const std::vector<MemoryFormat>& formats, const Device& device) {
  Trace trace(device, true);
  Whole whole;
  const auto stored = [&](const Tensor& value, const TensorType& type) {
    return trace.value_of(converted(reshaped(value, type.shape), type));
  };
  Tensors traced;
  std::vector<bool> wanted;
  for (const auto& input : inputs) {
    traced.push_back(input ? trace.input(input->type) : Tensor());
    wanted.push_back(input && input->wants_gradient);
    whole.operands.emplace_back();
    if (input) whole.operands.back() = {trace.value_of(traced.back()), input->strides};
  }

  Tensors assigned, results;
  const Tape tape([&](const Tensors& given) { return function(assigned = given); }, traced, wanted,
                  results);
  for (std::size_t i = 0; i < traced.size(); ++i) {
    if (!traced[i].defined() || trace.value_of(assigned[i]) == trace.value_of(traced[i])) continue;
    if (inputs[i].value_or(SplitProgram::Input()).strides != traced[i].strides())
      throw Unsupported("a tensor that is updated must be dense");
    // The inputs are the first values, so this is also its position among them.
    trace.graph.updated.push_back(trace.value_of(traced[i]));
    whole.outputs.push_back(stored(assigned[i], traced[i].type()));
  }
  Tensors dy(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const TensorType type{results[i].shape(), results[i].dtype(), formats.at(i)};
    whole.outputs.push_back(stored(results[i], type));
    whole.operands.emplace_back(std::pair(trace.value_of(results[i]), type.strides()));
    if (i == 0) dy[0] = trace.traced(whole.dy = trace.graph.add_value(type));
  }

  whole.forward_nodes = trace.graph.nodes.size();
  if (std::ranges::count(wanted, true) > 0) {
    const Tensors gradients = tape.backward(dy);
    for (std::size_t i = 0; i < traced.size(); ++i) {
      if (wanted[i]) whole.gradients.push_back(stored(gradients[i], traced[i].type()));
    }
  }
  whole.graph = std::move(trace.graph);
  return whole;
}

/// Without inputs so far. It makes the forward pass's views and constants again, which is free.
Graph backward_part(const Whole& whole) {
  Graph graph;
  graph.types = whole.graph.types;
  graph.outputs = whole.gradients;
  for (std::size_t i = 0; const Node& node : whole.graph.nodes) {
    if (i++ >= whole.forward_nodes || std::holds_alternative<View>(node.action) ||
        std::holds_alternative<Constant>(node.action))
      graph.nodes.push_back(node);
  }
  graph.remove_dead_nodes();
  return graph;
}

/// The values that it reads but does not make.
std::set<ValueId> needs_of(const Graph& graph) {
  std::set<ValueId> needs;
  for (const Node& node : graph.nodes) needs.insert(node.inputs.begin(), node.inputs.end());
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) needs.erase(output);
  }
  return needs;
}

}  // namespace

SplitProgram::SplitProgram(const Function& function, const Inputs& inputs,
                           const std::vector<MemoryFormat>& formats, const Device& device,
                           const BuildOptions& options)
    : input_count_(inputs.size()) {
  Whole whole = trace_both(function, inputs, formats, device);
  Graph backward = backward_part(whole);
  std::set<ValueId> kept = needs_of(backward);
  kept.erase(whole.dy);

  std::vector<Shape> forward_strides, backward_strides;
  for (std::size_t i = 0; i < whole.operands.size(); ++i) {
    const auto& operand = whole.operands[i];
    if (!operand) continue;
    if (i < inputs.size()) {
      given_.push_back(i);
      forward_strides.push_back(operand->second);
    }
    if (kept.erase(operand->first) == 0) continue;
    reads_.push_back(i);
    backward.inputs.push_back(operand->first);
    backward_strides.push_back(operand->second);
  }

  Graph& forward = whole.graph;
  forward.nodes.resize(whole.forward_nodes);
  forward.outputs = whole.outputs;
  forward.outputs.insert(forward.outputs.end(), kept.begin(), kept.end());
  forward_ = std::make_unique<Program>(build(std::move(forward), forward_strides, device, options));

  // Saved winners have their size only now.
  auto type = forward_code().outputs.end() - std::ssize(kept);
  for (const ValueId id : kept) {
    kept_offsets_.push_back(append_scratch(kept_bytes_, type->bytes()));
    backward.inputs.push_back(id);
    backward_strides.push_back((backward.types[id] = *type++).strides());
  }
  backward.inputs.push_back(whole.dy);
  backward_strides.push_back(backward.types[whole.dy].strides());
  backward_ =
      std::make_unique<Program>(build(std::move(backward), backward_strides, device, options));
}

void SplitProgram::append_kept(std::vector<void*>& addresses, void* kept) const {
  for (const int64_t offset : kept_offsets_) addresses.push_back(advanced(kept, offset));
}

void SplitProgram::forward(std::span<void* const> memory, Stream stream) const {
  std::vector<void*> inputs(given_.size());
  std::ranges::transform(given_, inputs.begin(), [&](std::size_t i) { return memory[i]; });
  const auto results = memory.subspan(input_count_, memory.size() - input_count_ - 2);
  void* kept = memory[input_count_ + results.size()];
  std::vector<void*> outputs(results.begin(), results.end());
  append_kept(outputs, kept);
  forward_->launch({inputs, outputs, memory.back()}, stream);
}

void SplitProgram::backward(std::span<void* const> memory, Stream stream) const {
  const auto operands = memory.first(reads_.size());
  void* kept = memory[operands.size()];
  void* dy = memory[operands.size() + 1];
  const auto gradients = memory.subspan(operands.size() + 2, backward_code().outputs.size());
  std::vector<void*> inputs(operands.begin(), operands.end());
  append_kept(inputs, kept);
  inputs.push_back(dy);
  backward_->launch({inputs, gradients, memory.back()}, stream);
}

}  // namespace tarn
