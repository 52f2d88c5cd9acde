// One greedy pass. A group of Fused nodes stays open until something outside it reads one of its
// values. Until then it can be put off for as long as we like, so joining it never makes a cycle.

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>
#include <set>

#include "core/src/graph/build.hpp"
#include "core/src/graph/merge.hpp"
#include "core/src/ops/fused.hpp"

namespace tarn {
namespace {

constexpr std::size_t most_nodes = 128;

struct Group {
  Shape domain;
  std::uint64_t reduced = 0;
  /// In the graph's order, which is that of their addresses.
  std::set<const Node*> nodes{};
  bool is_open = true;
};

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph),
        readers_(graph.count_readers()),
        makers_(graph.makers()),
        group_of_(graph.types.size()),
        read_by_(graph.types.size()),
        is_emitted_(graph.types.size()) {}

  std::vector<Node> fused_nodes() && {
    for (const ValueId id : graph_.inputs) is_emitted_[id] = true;
    for (const Node& node : graph_.nodes) {
      const Fused* op = node.op<Fused>();
      // A view or a constant waits for its first reader, so that it closes no group early.
      if (op != nullptr && op->domain.elements() > 0) {
        place(node, *op);
      } else if (op != nullptr || !may_be_fused(node)) {
        emit(node);
        close_reductions();
      }
    }
    for (const ValueId id : graph_.outputs) require(id);
    for (const IndexCheck& check : graph_.checks) require(check.extremes);
    return std::move(emitted_);
  }

 private:
  void emit(const Node& node) {
    for (const ValueId id : node.inputs) require(id);
    for (const ValueId id : node.outputs) is_emitted_[id] = true;
    emitted_.push_back(node);
  }

  /// A group that has only reduced results must not keep its large inputs alive.
  void close_reductions() {
    for (; checked_ < groups_.size(); ++checked_) {
      Group& group = groups_[checked_];
      const auto is_reduced = [&](ValueId id) { return graph_.types[id].shape != group.domain; };
      if (group.is_open && group.reduced != 0 &&
          std::ranges::all_of(operands(group.nodes).second, is_reduced))
        close(group);
    }
  }

  /// Emits whatever makes the value.
  void require(ValueId id) {
    std::vector<const Node*> waiting;
    for (; !is_emitted_[id] && group_of_[id] == nullptr; id = waiting.back()->inputs[0]) {
      if (waiting.emplace_back(makers_[id])->inputs.empty()) break;
    }
    if (!is_emitted_[id] && group_of_[id] != nullptr) close(*group_of_[id]);
    for (const Node* node : std::views::reverse(waiting)) emit(*node);
  }

  void close(Group& group) {
    group.is_open = false;
    const std::vector<const Node*> nodes(group.nodes.begin(), group.nodes.end());
    emit(merged(nodes, group.domain, group.reduced, operands(group.nodes).second, graph_));
  }

  /// The values that the nodes take from outside, and those that are read outside.
  std::pair<std::set<ValueId>, std::vector<ValueId>> operands(
      const std::set<const Node*>& nodes) const {
    std::multiset<ValueId> read;
    for (const Node* node : nodes) read.insert(node->inputs.begin(), node->inputs.end());
    std::set<ValueId> inputs(read.begin(), read.end());
    std::vector<ValueId> outputs;
    for (const Node* node : nodes) {
      for (const ValueId id : node->outputs) {
        inputs.erase(id);
        if (std::cmp_less(read.count(id), readers_[id])) outputs.push_back(id);
      }
    }
    return {inputs, outputs};
  }

  static bool is_sum_across(const Node& node, const Group& group) {
    const std::uint64_t axes = node.op<Fused>()->reduced;
    return axes != 0 && axes != group.reduced;
  }

  /// `own` and `other` as one group, if one kernel can do the work of both.
  std::optional<Group> joined(const Group& own, const Group& other, const Node& node) const {
    Group both = other;
    both.nodes.insert(own.nodes.begin(), own.nodes.end());
    if (both.reduced == 0) both.reduced = own.reduced;
    const Fused& op = *node.op<Fused>();
    const bool is_new = own.nodes.size() == 1;
    const bool works_on_rows = is_new && own.reduced == 0 && op.positions.empty() &&
                               other.reduced != 0 &&
                               own.domain == reduced_shape(other.domain, other.reduced);
    const bool sums_across = is_new && op.program.size() == 3 &&
                             op.program[1].code == Opcode::sum &&
                             own.reduced == (long_axes(other.domain) ^ other.reduced);
    const bool fits = own.domain == other.domain
                          ? own.reduced == 0 || own.reduced == both.reduced || sums_across
                          : works_on_rows;
    const bool reads_sum_across = std::ranges::any_of(node.inputs, [&](ValueId id) {
      return group_of_[id] == &other && is_sum_across(*makers_[id], other);
    });
    if (!fits || reads_sum_across || both.nodes.size() > most_nodes) return std::nullopt;
    const auto [inputs, outputs] = operands(both.nodes);
    // If it has to run in stages, they pass on what follows from each reduction.
    const auto reductions = std::ranges::count_if(
        both.nodes, [](const Node* each) { return each->op<Fused>()->reduced != 0; });
    if (inputs.size() + 2 * reductions > Fused::most_inputs || outputs.size() > Fused::most_outputs)
      return std::nullopt;
    return both;
  }

  void place(const Node& node, const Fused& op) {
    std::vector<Group*> candidates;
    for (const ValueId id : node.inputs) {
      // What is read through a view must be in memory first.
      if (group_of_[id] == nullptr) require(id);
      // A reduction is cheap beside anything else that reads its input.
      candidates.push_back(group_of_[id] != nullptr && group_of_[id]->is_open ? group_of_[id]
                           : op.reduced != 0                                  ? read_by_[id]
                                                                              : nullptr);
    }
    std::erase(candidates, nullptr);
    // Work on rows can join a reduction only while it is alone.
    std::multimap<int64_t, Group*, std::greater<>> largest_first;
    for (Group* each : candidates) largest_first.emplace(each->domain.elements(), each);
    Group own{op.domain, op.reduced, {&node}};
    for (const auto& [elements, other] : largest_first) {
      if (!other->is_open) continue;
      if (std::optional<Group> both = joined(own, *other, node)) {
        own = *std::move(both);
        other->is_open = false;
      }
    }
    Group& group = groups_.emplace_back(std::move(own));
    for (const Node* member : group.nodes) {
      for (const ValueId id : member->outputs) group_of_[id] = &group;
    }
    for (const Node* member : group.nodes) {
      for (const ValueId id : member->inputs) {
        if (group_of_[id] == &group) continue;
        require(id);
        if (graph_.types[id].shape == group.domain) read_by_[id] = &group;
      }
    }
  }

  Graph& graph_;
  std::vector<int> readers_;
  std::vector<Node*> makers_;
  std::deque<Group> groups_;
  std::size_t checked_ = 0;
  /// For each value, the group that makes it, and the last one that read it from memory.
  std::vector<Group*> group_of_;
  std::vector<Group*> read_by_;
  std::vector<bool> is_emitted_;
  std::vector<Node> emitted_;
};

/// A reduction takes in the work on its rows that comes before it, if nothing else needs that.
void absorb_row_work(Graph& graph) {
  const std::vector<int> readers = graph.count_readers();
  const std::vector<Node*> makers = graph.makers();
  for (Node& node : graph.nodes) {
    const Fused* op = node.op<Fused>();
    if (op == nullptr || op->reduced == 0) continue;
    for (const ValueId id : std::vector(node.inputs)) {
      const Node* maker = makers[id];
      const Fused* early = maker != nullptr ? maker->op<Fused>() : nullptr;
      const auto is_own = [&](ValueId made) {
        return readers[made] == 1 && std::ranges::count(node.inputs, made) == 1;
      };
      if (early != nullptr && early->reduced == 0 && early->positions.empty() &&
          early->domain == reduced_shape(op->domain, op->reduced) &&
          std::ranges::all_of(maker->outputs, is_own) &&
          node.inputs.size() + maker->inputs.size() <= Fused::most_inputs / 2) {
        node = merged(std::array<const Node*, 2>{maker, &node}, op->domain, op->reduced,
                      node.outputs, graph);
        op = node.op<Fused>();
      }
    }
  }
}

}  // namespace

bool may_be_fused(const Node& node) {
  return node.op<Fused>() != nullptr || std::holds_alternative<View>(node.action) ||
         std::holds_alternative<Constant>(node.action);
}

void fuse(Graph& graph) {
  graph.nodes = Fuser(graph).fused_nodes();
  absorb_row_work(graph);
}

}  // namespace tarn
