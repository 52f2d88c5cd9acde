// Arithmetic waits for memory, so a few cheap steps cost less than reading their result. This is
// what lets the gradient of a ReLU after a batch norm read only the norm's input.

#include <algorithm>
#include <map>
#include <set>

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

/// How a value follows from one or two tensors of its size, and any smaller ones.
struct Origin {
  std::set<ValueId> sources;
  int steps = 0;
  int period = 0;
};

class Recomputer {
 public:
  explicit Recomputer(Graph& graph)
      : graph_(graph),
        makers_(graph.makers()),
        last_period_(graph.types.size()),
        must_be_stored_(graph.types.size()) {
    for (ValueId id = 0; id < graph.types.size(); ++id) origins_.push_back({{id}});
    for (const ValueId id : graph.outputs) must_be_stored_[id] = true;
    for (int period = 0; const Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        last_period_[id] = period;
        if (node.op<Fused>() == nullptr) must_be_stored_[id] = true;
      }
      trace_origin(node, period);
      period += may_be_fused(node) ? 0 : 1;
    }
  }

  std::vector<Node> nodes() && {
    for (Node node : graph_.nodes) {
      for (ValueId& id : node.inputs) {
        if (node.op<Fused>() != nullptr && gains(id)) id = again(id);
      }
      if (!may_be_fused(nodes_.emplace_back(std::move(node)))) {
        ++period_;
        repeats_.clear();
      }
    }
    return std::move(nodes_);
  }

 private:
  bool is_as_large(ValueId input, ValueId output) const {
    return graph_.types[input].shape.elements() == graph_.types[output].shape.elements();
  }

  void trace_origin(const Node& node, int period) {
    const Fused* op = node.op<Fused>();
    if (op == nullptr || !std::ranges::all_of(op->program, is_cheap)) return;
    const ValueId made = node.outputs[0];
    Origin origin{{}, 0, period};
    for (const ValueId id : node.inputs) {
      if (!is_as_large(id, made)) continue;
      const Origin& earlier = origins_[id];
      origin.sources.insert(earlier.sources.begin(), earlier.sources.end());
      origin.steps = std::max(origin.steps, earlier.steps + 1);
    }
    if (origin.steps > 0 && origin.steps <= most_steps && origin.sources.size() <= 2)
      origins_[made] = origin;
  }

  /// One source must be in memory then anyway, or else take its place there. Two must be being
  /// read.
  bool gains(ValueId id) const {
    const Origin& origin = origins_[id];
    if (origin.steps == 0 || origin.period == period_) return false;
    if (origin.sources.size() > 1)
      return std::ranges::all_of(origin.sources,
                                 [&](ValueId source) { return last_period_[source] == period_; });
    const ValueId source = *origin.sources.begin();
    return last_period_[source] >= period_ ||
           (!must_be_stored_[id] &&
            size_of(graph_.types[source].dtype) <= size_of(graph_.types[id].dtype));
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
