// Two batch norms that are added get one gradient, but the tape puts the convolutions of one
// between their backward passes. Side by side, those two read that gradient once.

#include <algorithm>
#include <set>

#include "core/src/graph/build.hpp"

namespace tarn {
namespace {

/// Nodes that may be fused, and the one that ends them.
struct Period {
  std::vector<Node> arithmetic{};
  std::optional<Node> end{};
  /// The domain and the axes of each of its reductions.
  std::set<std::pair<Shape, std::uint64_t>> reductions{};
};

}  // namespace

void gather_reductions(Graph& graph) {
  std::vector<Period> periods(1);
  /// For each value, the first period that can read it.
  std::vector<std::size_t> ready(graph.types.size());
  std::vector<bool> is_arithmetic(graph.types.size());
  for (Node& node : graph.nodes) {
    const std::size_t now = periods.size() - 1;
    const Fused* op = node.op<Fused>();
    if (op != nullptr && op->reduced != 0) periods[now].reductions.emplace(op->domain, op->reduced);
    for (const ValueId id : node.outputs) {
      ready[id] = may_be_fused(node) ? now : now + 1;
      is_arithmetic[id] = op != nullptr;
    }
    if (may_be_fused(node)) {
      periods[now].arithmetic.push_back(std::move(node));
      continue;
    }
    periods[now].end = std::move(node);
    periods.emplace_back();
  }

  for (std::size_t now = 0; now < periods.size(); ++now) {
    std::set<ValueId> own;
    // The latest period that it needs, and whether it needs that one's arithmetic.
    std::pair<std::size_t, bool> needed{0, false};
    for (const Node& node : periods[now].arithmetic) {
      for (const ValueId id : node.inputs) {
        if (!own.contains(id)) needed = std::max(needed, {ready[id], is_arithmetic[id]});
      }
      own.insert(node.outputs.begin(), node.outputs.end());
    }
    Period& earlier = periods[needed.first];
    if (!needed.second || periods[now].reductions.empty() ||
        periods[now].reductions != earlier.reductions)
      continue;
    std::ranges::move(periods[now].arithmetic, std::back_inserter(earlier.arithmetic));
    periods[now].arithmetic.clear();
  }

  graph.nodes.clear();
  for (Period& period : periods) {
    std::ranges::move(period.arithmetic, std::back_inserter(graph.nodes));
    if (period.end) graph.nodes.push_back(*std::move(period.end));
  }
}

}  // namespace tarn
