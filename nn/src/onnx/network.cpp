#include "nn/src/onnx/network.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace tarn::nn::onnx {

int64_t Graph::size() const {
  int64_t count = std::ssize(nodes);
  for (const Node& node : nodes) {
    for (const Graph& inner : node.graphs) count += inner.size();
  }
  return count;
}

std::vector<Id> Node::reads() const {
  std::vector<Id> all = inputs;
  for (const Graph& graph : graphs) {
    all.insert(all.end(), graph.outputs.begin(), graph.outputs.end());
    for (const Node& node : graph.nodes) std::ranges::copy(node.reads(), std::back_inserter(all));
  }
  return all;
}

void put_in_order(Graph& graph) {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::unordered_map<Id, std::size_t> makers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Id id : nodes[i].outputs) makers[id] = i;
  }
  makers.erase(absent);

  // From the outputs back. A node is placed once all the needed nodes that read it are.
  std::vector<std::size_t> readers(nodes.size());
  std::size_t needed = 0;
  for (std::vector<Id> wanted = graph.outputs; !wanted.empty();) {
    const auto maker = makers.find(wanted.back());
    wanted.pop_back();
    if (maker == makers.end() || readers[maker->second]++ > 0) continue;
    ++needed;
    std::ranges::copy(nodes[maker->second].reads(), std::back_inserter(wanted));
  }
  std::set<std::size_t> ready;
  const auto release = [&](const std::vector<Id>& ids) {
    for (const Id id : ids) {
      const auto maker = makers.find(id);
      if (maker != makers.end() && --readers[maker->second] == 0) ready.insert(maker->second);
    }
  };
  for (release(graph.outputs); !ready.empty(); release(graph.nodes.back().reads()))
    graph.nodes.push_back(std::move(nodes[ready.extract(std::prev(ready.end())).value()]));
  if (graph.nodes.size() < needed) throw InvalidArgument("its nodes form a cycle");
  std::ranges::reverse(graph.nodes);
}

}  // namespace tarn::nn::onnx
