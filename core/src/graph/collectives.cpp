// A sum over the ranks starts as soon as its inputs can be there, so that a GPU runs it beside the
// work that follows. The order comes only from what depends on what, so it is the same on ranks
// whose batches differ in size.

#include <algorithm>
#include <numeric>

#include "core/src/graph/build.hpp"

namespace tarn {
namespace {

bool is_collective(const Node& node) { return std::holds_alternative<Collective>(node.action); }
bool ends_period(const Node& node) { return !may_be_fused(node) && !is_collective(node); }

/// For each node, its own period, but for a Collective the first in which it could run.
std::vector<int> periods_of(const Graph& graph) {
  std::vector<int> periods;
  std::vector<int> ready(graph.types.size());
  for (int now = 0; const Node& node : graph.nodes) {
    int earliest = 0;
    for (const ValueId id : node.inputs) earliest = std::max(earliest, ready[id]);
    periods.push_back(is_collective(node) ? earliest : now);
    if (ends_period(node)) earliest = ++now;
    for (const ValueId id : node.outputs) ready[id] = earliest;
  }
  return periods;
}

/// Moves arithmetic up to the period of its first reader, where that is now earlier than its own.
void bring_inputs_along(const Graph& graph, std::vector<int>& periods) {
  std::vector<int> needed(graph.types.size(), std::numeric_limits<int>::max());
  for (std::size_t i = periods.size(); i-- > 0;) {
    for (const ValueId id : graph.nodes[i].outputs) periods[i] = std::min(periods[i], needed[id]);
    for (const ValueId id : graph.nodes[i].inputs) needed[id] = std::min(needed[id], periods[i]);
  }
}

}  // namespace

void schedule_collectives(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_collective)) return;
  std::vector<int> periods = periods_of(graph);
  bring_inputs_along(graph, periods);
  std::vector<std::size_t> order(periods.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::tuple(periods[i], ends_period(graph.nodes[i]), i);
  });
  std::vector<Node> traced = std::exchange(graph.nodes, {});
  for (const std::size_t i : order) {
    Node& node = graph.nodes.emplace_back(std::move(traced[i]));
    const auto* collective = std::get_if<Collective>(&node.action);
    if (collective != nullptr && collective->gives_zeros) node.inputs.clear();
  }
}

}  // namespace tarn
