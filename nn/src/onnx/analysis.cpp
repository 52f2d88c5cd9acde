// Which values must be known, which follow the inputs, and which of the stored ones are learned.

#include <cmath>
#include <set>

#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

/// For each value, those that it leads to.
using Edges = std::vector<std::vector<Id>>;

std::vector<bool> reached(const Edges& edges, std::vector<Id> waiting) {
  std::vector<bool> is_reached(edges.size());
  while (!waiting.empty()) {
    const Id id = waiting.back();
    waiting.pop_back();
    if (id == absent || is_reached[id]) continue;
    is_reached[id] = true;
    waiting.insert(waiting.end(), edges[id].begin(), edges[id].end());
  }
  return is_reached;
}

/// How the values of a whole network depend on each other, and what they are used as.
struct Uses {
  explicit Uses(const Network& network) : sources(network.slots.size()), roles(sources.size()) {
    add(network.graph);
  }

  void add(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      for (const Graph& inner : node.graphs) add(inner);
      // One more value stands for the node, so that there is no edge for each pair.
      std::vector<Id> inputs;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        roles[node.inputs[i]] += node.op->role(i);
        if (node.op->role(i) == 'k') must_be_known.push_back(node.inputs[i]);
        if (node.op->role(i) != 't') inputs.push_back(node.inputs[i]);
      }
      if (node.op->name == "Sin" || node.op->name == "Cos")
        angles.insert(angles.end(), inputs.begin(), inputs.end());
      sources.push_back(inputs);
      if (!node.graphs.empty()) {
        add_control(node);
        continue;
      }
      for (const Id id : node.outputs) sources[id].push_back(sources.size() - 1);
    }
  }

  /// Each output of an If or a Loop follows only its own counterparts in the graphs.
  void add_control(const Node& node) {
    const auto at = [](const std::vector<Id>& ids, std::size_t i) {
      return i < ids.size() ? ids[i] : absent;
    };
    const bool is_loop = node.op->name == "Loop";
    for (const Graph& graph : node.graphs) {
      for (std::size_t i = 0; i < node.outputs.size(); ++i)
        sources[node.outputs[i]].push_back(at(graph.outputs, is_loop ? i + 1 : i));
      if (!is_loop) continue;
      must_be_known.push_back(at(graph.outputs, 0));
      for (std::size_t i = 2; i < node.inputs.size(); ++i) {
        sources[at(graph.inputs, i)] = {node.inputs[i], at(graph.outputs, i - 1)};
        sources[at(node.outputs, i - 2)].push_back(node.inputs[i]);
      }
    }
  }

  Edges readers() const {
    Edges edges(sources.size());
    for (Id id = absent + 1; id < sources.size(); ++id) {
      for (const Id source : sources[id]) edges[source].push_back(id);
    }
    return edges;
  }

  Edges sources;
  /// The letters of the inputs that each value is.
  std::vector<std::string> roles;
  std::vector<Id> must_be_known;
  std::vector<Id> angles;
};

bool is_one_value_repeated(const Tensor& values) {
  return is_floating(values.dtype()) && values.shape().rank() == 1 && values.shape()[0] > 1 &&
         (values.min() == values.max()).to_vector<bool>()[0];
}

/// Exporters store equal weights once, such as the ones of every fresh norm. Training must not tie
/// them, and least of all a running statistic to anything else.
void untie_weights(Network& network) {
  std::vector<Slot>& slots = network.slots;
  std::erase_if(network.graph.nodes, [&](const Node& node) {
    if (node.op->name != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1 ||
        node.outputs[0] == absent || !slots[node.inputs[0]].is_initializer)
      return false;
    slots[node.outputs[0]].stored = slots[node.inputs[0]].stored;
    return slots[node.outputs[0]].is_initializer = true;
  });
  const std::vector<std::string> roles = Uses(network).roles;
  std::map<Id, bool> is_fresh;
  for (Node& node : network.graph.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Id& id = node.inputs[i];
      if (!slots[id].is_initializer || roles[id].size() == 1) continue;
      if (!is_fresh.contains(id)) is_fresh[id] = is_one_value_repeated(slots[id].stored);
      if (node.op->role(i) != 's' && !is_fresh[id]) continue;
      slots.push_back(slots[id]);
      id = slots.size() - 1;
    }
  }
}

/// A file does not say what was learned. Single numbers and masks with infinities are mostly not.
bool is_weight(const Slot& slot, const std::string& roles) {
  if (!slot.is_initializer || !is_floating(slot.stored.dtype()) || roles.empty()) return false;
  const int64_t elements = slot.stored.shape().elements();
  if (elements == 0 || roles.find_first_of("wns") != std::string::npos) return elements > 0;
  if (slot.name.ends_with("weight") || slot.name.ends_with("bias")) return true;
  return elements > 1 && abs(slot.stored).max().to_vector<double>()[0] < 1e4;
}

Parameter parameter_of(std::string name, const Tensor& values, const std::string& roles,
                       DType own_type) {
  const bool is_statistic = roles.find('s') != std::string::npos;
  const bool is_of_norm = roles.find_first_not_of("ns") == std::string::npos;
  const Shape& shape = values.shape();
  const int64_t terms = shape.rank() < 2 ? 100 : shape.elements() / shape[0];
  const bool is_wider = size_of(values.dtype()) > size_of(own_type);
  return {.name = std::move(name),
          .value = is_of_norm ? values.to(at_least_f32(values.dtype())) : values,
          .spread = std::sqrt(3.0 / static_cast<double>(terms)),
          .centre = is_of_norm ? 1.0 : 0.0,
          .learned = !is_statistic,
          .at_least_f32 = is_of_norm || is_wider};
}

DType own_type_of(const Network& network) {
  for (const DeclaredInput& input : network.inputs) {
    if (is_floating(input.dtype) && !input.is_read) return input.dtype;
  }
  int64_t most = 0;
  DType dtype = DType::f32;
  for (const Slot& slot : network.slots) {
    if (slot.is_initializer && is_floating(slot.stored.dtype()) &&
        slot.stored.shape().elements() > most)
      std::tie(most, dtype) = std::pair(slot.stored.shape().elements(), slot.stored.dtype());
  }
  return dtype;
}

}  // namespace

std::map<Id, Parameter> analyse(Network& network) {
  untie_weights(network);
  const Uses uses(network);
  const std::vector<bool> is_known = reached(uses.sources, uses.must_be_known);
  std::vector<Id> data;
  for (std::size_t i = 0; i < network.inputs.size(); ++i) {
    network.inputs[i].is_read = is_known[network.graph.inputs[i]];
    if (!network.inputs[i].is_read) data.push_back(network.graph.inputs[i]);
  }
  network.own_type = own_type_of(network);

  const std::vector<bool> follows_input = reached(uses.readers(), data);
  // Such as those of a rotary position embedding.
  std::vector<Id> fixed_angles = uses.angles;
  std::erase_if(fixed_angles, [&](Id id) { return follows_input[id]; });
  const std::vector<bool> is_frequency = reached(uses.sources, fixed_angles);
  std::map<Id, Parameter> parameters;
  std::set<std::string> names;
  for (Id id = 0; id < network.slots.size(); ++id) {
    Slot& slot = network.slots[id];
    slot.follows_input = follows_input[id];
    // A model's parameters share one type, which must not round these.
    if (is_known[id] || is_frequency[id] || !is_weight(slot, uses.roles[id]) ||
        (slot.stored.dtype() == DType::f64 && network.own_type != DType::f64))
      continue;
    const std::string name =
        names.contains(slot.name) ? slot.name + "#" + std::to_string(id) : slot.name;
    names.insert(name);
    slot.parameter_type = slot.stored.dtype();
    parameters.emplace(
        id, parameter_of(name, std::exchange(slot.stored, {}), uses.roles[id], network.own_type));
  }
  return parameters;
}

}  // namespace tarn::nn::onnx
