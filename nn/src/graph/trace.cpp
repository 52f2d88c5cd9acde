#include "nn/src/graph/trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/src/text.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::nn {
namespace {

struct Recorder {
  Graph graph;
  std::unordered_map<const void*, NodeId> known;
  bool with_values = false;
  std::unordered_set<const void*> parameters;
  std::size_t call = 0;
  int depth = 0;

  NodeId add(Node::Action action, std::vector<NodeId> inputs, const Tensor& value) {
    graph.nodes.push_back({std::move(action), std::move(inputs), value, call});
    return known[value.identity()] = graph.nodes.size() - 1;
  }

  NodeId node_of(const Tensor& tensor) {
    if (const auto found = known.find(tensor.identity()); found != known.end())
      return found->second;
    // Memory that is not a parameter's may be changed or freed before the trace ends.
    const bool copies =
        with_values && !tensor.is_placeholder() && !parameters.contains(tensor.identity());
    const Tensor kept = copies ? tensor.clone() : tensor;
    return add(Node::Constant{[values = kept] { return values; }}, {}, kept);
  }
};

thread_local Recorder* recorder = nullptr;
thread_local const Running* innermost = nullptr;

}  // namespace

Graph trace(const Module& model, const TensorType& input, bool with_values) {
  const Tensor x = Tensor::placeholder(input);
  Recorder own;
  own.with_values = with_values;
  if (with_values) {
    for (const auto& [path, parameter] : model.parameters())
      own.parameters.insert(parameter->value.identity());
  }
  own.add(Node::Input{}, {}, x);
  const auto restore = [outer = std::exchange(recorder, &own),
                        caller = std::exchange(innermost, nullptr)] {
    recorder = outer;
    innermost = caller;
  };
  try {
    model.forward(x);
  } catch (const InvalidArgument&) {
    own.graph.error = std::current_exception();
  } catch (...) {
    restore();
    throw;
  }
  restore();
  return std::move(own.graph);
}

Tensor record(Node::Action action, std::span<const Tensor> inputs, const TensorType& type) {
  Tensor result = Tensor::placeholder(type);
  if (recorder != nullptr) {
    std::vector<NodeId> ids;
    for (const Tensor& input : inputs) ids.push_back(recorder->node_of(input));
    recorder->add(std::move(action), std::move(ids), result);
  }
  return result;
}

DType result_dtype(std::span<const Tensor> operands) {
  const bool traced = recorder != nullptr && std::ranges::any_of(operands, &Tensor::is_placeholder);
  return (traced ? recorder->graph.nodes[0].value : operands[0]).dtype();
}

std::string place_of(const Module& module, const std::string& path) {
  const std::string& name = path.empty() ? module.name() : path;
  return printable(name.empty() ? module.shown_type()
                                : fmt::format("{} ({})", name, module.shown_type()));
}

Running::Running(const Module& module)
    : module_(module),
      caller_(innermost),
      outermost_(caller_ != nullptr ? caller_->outermost_ : module),
      is_unregistered_(caller_ != nullptr &&
                       (caller_->is_unregistered_ ||
                        detail::Whereabouts::note_call(outermost_, caller_->module_, module))) {
  if (recorder != nullptr) {
    const std::string own_path = path();
    recorder->graph.calls.push_back({Summary::Row{.name = module.name(),
                                                  .path = own_path,
                                                  .type = module.shown_type(),
                                                  .settings = display_settings(module, false),
                                                  .depth = recorder->depth,
                                                  .parameters = module.parameter_count()},
                                     place_of(module, own_path)});
    ++recorder->depth;
    outer_call_ = std::exchange(recorder->call, recorder->graph.calls.size() - 1);
  }
  innermost = this;
}

Running::~Running() {
  innermost = caller_;
  if (recorder != nullptr) {
    recorder->call = outer_call_;
    --recorder->depth;
  }
}

bool Running::is_any() { return innermost != nullptr; }

bool Running::is_unregistered() { return is_any() && innermost->is_unregistered_; }

Tensor Running::returns(Tensor output) const {
  if (recorder != nullptr) recorder->graph.calls[recorder->call].output = recorder->node_of(output);
  return output;
}

void Running::fails(Error& error) const {
  if (recorder != nullptr && (!error.located() || recorder->call > recorder->graph.failed_call)) {
    recorder->graph.failed_call = recorder->call;
  }
  if (!error.located()) error.locate(place_of(module_, path()));
}

std::string Running::path() const {
  if (caller_ == nullptr) return "";
  const std::string above = caller_->path();
  return above.empty() ? module_.name() : above + "." + module_.name();
}

}  // namespace tarn::nn
