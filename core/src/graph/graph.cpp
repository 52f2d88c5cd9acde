#include "core/src/graph/graph.hpp"

#include <algorithm>
#include <ranges>

namespace tarn {

ValueId Graph::add_value(TensorType type) {
  types.push_back(std::move(type));
  return types.size() - 1;
}

std::vector<int> Graph::count_readers() const {
  std::vector<int> readers(types.size());
  for (const ValueId output : outputs) ++readers[output];
  for (const IndexCheck& check : checks) ++readers[check.extremes];
  for (const Node& node : std::views::reverse(nodes)) {
    if (std::holds_alternative<Collective>(node.action)) ++readers[node.outputs[0]];
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return readers[id] > 0; })) continue;
    for (const ValueId input : node.inputs) ++readers[input];
  }
  return readers;
}

std::vector<Node*> Graph::makers() {
  std::vector<Node*> all(types.size());
  for (Node& node : nodes) {
    for (const ValueId output : node.outputs) all[output] = &node;
  }
  return all;
}

void Graph::remove_dead_nodes() {
  const std::vector<int> readers = count_readers();
  std::erase_if(nodes, [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](ValueId id) { return readers[id] > 0; });
  });
}

}  // namespace tarn
