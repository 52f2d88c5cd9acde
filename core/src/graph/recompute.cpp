// Arithmetic waits for memory, so a few cheap steps cost less than reading their result. This is
// what lets the gradient of a ReLU after a batch norm read only the norm's input.

#include <algorithm>
#include <map>

#include "core/src/graph/build.hpp"

namespace tarn {
namespace {

constexpr int most_steps = 8;

bool is_cheap(const Instruction& step) {
  using enum Opcode;
  constexpr std::array cheap{load,  constant,  store,    cast,       negate,  abs,
                             relu,  add,       subtract, multiply,   maximum, minimum,
                             equal, not_equal, less,     less_equal, select};
  return std::ranges::count(cheap, step.code) > 0;
}

/// How a value follows from one tensor of its size, and any smaller ones.
struct Origin {
  ValueId source;
  int steps = 0;
  /// How many kernels other than arithmetic came before it. Nothing is fused across one.
  int period = 0;
};

class Recomputer {
 public:
  explicit Recomputer(Graph& graph)
      : graph_(graph),
        makers_(graph.makers()),
        last_period_(graph.types.size()),
        must_be_stored_(graph.types.size()) {
    for (ValueId id = 0; id < graph.types.size(); ++id) origins_.push_back({id});
    for (const ValueId id : graph.outputs) must_be_stored_[id] = true;
    for (int period = 0; const Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        last_period_[id] = period;
        if (node.op<Fused>() == nullptr) must_be_stored_[id] = true;
      }
      trace_origin(node, period);
      period += ends_period(node) ? 1 : 0;
    }
  }

  std::vector<Node> nodes() && {
    for (Node node : graph_.nodes) {
      for (ValueId& id : node.inputs) {
        if (node.op<Fused>() != nullptr && gains(id)) id = again(id);
      }
      if (ends_period(nodes_.emplace_back(std::move(node)))) {
        ++period_;
        repeats_.clear();
      }
    }
    return std::move(nodes_);
  }

 private:
  static bool ends_period(const Node& node) {
    return node.op<Fused>() == nullptr && !std::holds_alternative<View>(node.action) &&
           !std::holds_alternative<Constant>(node.action);
  }

  bool is_as_large(ValueId input, ValueId output) const {
    return graph_.types[input].shape.elements() == graph_.types[output].shape.elements();
  }

  void trace_origin(const Node& node, int period) {
    const Fused* op = node.op<Fused>();
    if (op == nullptr || !std::ranges::all_of(op->program, is_cheap)) return;
    const ValueId made = node.outputs[0];
    std::optional<Origin> origin;
    for (const ValueId id : node.inputs) {
      if (!is_as_large(id, made)) continue;
      if (origin && origin->source != origins_[id].source) return;
      origin = {origins_[id].source, std::max(origins_[id].steps + 1, origin ? origin->steps : 0),
                period};
    }
    if (origin && origin->steps <= most_steps) origins_[made] = *origin;
  }

  /// Its source must be in memory then anyway, or else take its place there.
  bool gains(ValueId id) const {
    const Origin& origin = origins_[id];
    if (origin.steps == 0 || origin.period == period_) return false;
    return last_period_[origin.source] >= period_ ||
           (!must_be_stored_[id] &&
            size_of(graph_.types[origin.source].dtype) <= size_of(graph_.types[id].dtype));
  }

  ValueId again(ValueId id) {
    if (origins_[id].steps == 0) return id;
    if (const auto found = repeats_.find(id); found != repeats_.end()) return found->second;
    Node repeat = *makers_[id];
    for (ValueId& input : repeat.inputs) {
      if (is_as_large(input, id)) input = again(input);
    }
    repeat.outputs = {graph_.add_value(graph_.types[id])};
    return repeats_[id] = nodes_.emplace_back(std::move(repeat)).outputs[0];
  }

  Graph& graph_;
  std::vector<Node*> makers_;
  std::vector<Origin> origins_;
  /// For each value, the period of its last reader.
  std::vector<int> last_period_;
  std::vector<bool> must_be_stored_;
  int period_ = 0;
  std::map<ValueId, ValueId> repeats_;
  std::vector<Node> nodes_;
};

}  // namespace

void recompute(Graph& graph) { graph.nodes = Recomputer(graph).nodes(); }

}  // namespace tarn
