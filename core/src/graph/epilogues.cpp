#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "core/src/graph/build.hpp"
#include "core/src/graph/merge.hpp"

namespace tarn {
namespace {

constexpr std::size_t longest_activation = 24;

/// Works from each convolution to the nodes after it. The convolution takes the place of the last
/// one that it takes in, which leaves the others dead.
class Absorber {
 public:
  explicit Absorber(Graph& graph)
      : graph_(graph), counts_(graph.count_readers()), readers_(graph.types.size()) {
    for (Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) readers_[id].push_back(&node);
    }
  }

  void absorb_into(Node& convolution) {
    Node* last = &convolution;
    if (Node* sum = residual_add(convolution.outputs[0])) {
      const ValueId addend = sum->inputs[sum->inputs[0] == convolution.outputs[0] ? 1 : 0];
      take_place(convolution, *sum).accumulate = true;
      sum->inputs.push_back(addend);
      last = sum;
    }
    const std::vector<Node*> chain = activation_of(last->outputs[0]);
    if (chain.empty()) return;
    const Node whole =
        merged(chain, graph_.types[last->outputs[0]].shape, 0, chain.back()->outputs, graph_);
    take_place(*last, *chain.back()).activation = whole.op<Fused>()->program;
  }

 private:
  static ConvolutionLayer& take_place(const Node& convolution, Node& reader) {
    reader = {convolution.action, convolution.inputs, reader.outputs, convolution.place};
    return *reader.op<ConvolutionLayer>();
  }

  bool is_like(ValueId a, ValueId b) const {
    return graph_.types[a].shape == graph_.types[b].shape &&
           graph_.types[a].dtype == graph_.types[b].dtype;
  }

  /// The only reader of `y`, if that adds another tensor like it.
  Node* residual_add(ValueId y) const {
    if (counts_[y] != 1 || readers_[y].empty()) return nullptr;
    Node* reader = readers_[y][0];
    const Fused* op = reader->op<Fused>();
    const bool adds = op != nullptr && reader->inputs.size() == 2 && op->program.size() == 4 &&
                      op->program[2].code == Opcode::add;
    return adds && is_like(reader->inputs[0], reader->inputs[1]) ? reader : nullptr;
  }

  /// The longest run of nodes that is a function of `y` alone, and hides all its other values.
  std::vector<Node*> activation_of(ValueId y) const {
    std::map<ValueId, int> unread{{y, counts_[y]}};
    std::set<Node*> waiting(readers_[y].begin(), readers_[y].end());
    std::vector<Node*> chain;
    std::size_t length = 0;
    while (!waiting.empty() && chain.size() < longest_activation) {
      Node* node = waiting.extract(waiting.begin()).value();
      const Fused* op = node->op<Fused>();
      if (op == nullptr || op->reduced != 0 || !op->positions.empty() ||
          !std::ranges::all_of(node->inputs, [&](ValueId id) { return unread.contains(id); })) {
        break;
      }
      for (const ValueId id : node->inputs) {
        if (--unread[id] == 0) unread.erase(id);
      }
      const ValueId result = chain.emplace_back(node)->outputs[0];
      if (unread.empty() && is_like(result, y)) length = chain.size();
      unread[result] = counts_[result];
      waiting.insert(readers_[result].begin(), readers_[result].end());
    }
    chain.resize(length);
    return chain;
  }

  Graph& graph_;
  std::vector<int> counts_;
  std::vector<std::vector<Node*>> readers_;
};

/// cuDNN takes in a ReLU only after a bias, and exporters drop one that is all zeros.
void give_relus_a_bias(Graph& graph) {
  std::vector<Node> constants;
  for (Node& node : graph.nodes) {
    auto* layer = node.op<ConvolutionLayer>();
    if (layer == nullptr || layer->bias || !layer->has_relu()) continue;
    const Tensor zeros =
        Tensor::zeros({layer->convolution.out_channels}, Device(), layer->convolution.dtype);
    const ValueId bias = graph.add_value(zeros.type());
    constants.push_back({Constant{zeros}, {}, {bias}});
    node.inputs.insert(node.inputs.begin() + 2, bias);
    layer->bias = true;
  }
  graph.nodes.insert(graph.nodes.begin(), constants.begin(), constants.end());
}

}  // namespace

void absorb_epilogues(Graph& graph) {
  std::vector<Node*> plain;
  for (Node& node : graph.nodes) {
    const auto* layer = node.op<ConvolutionLayer>();
    if (layer != nullptr && !layer->accumulate && layer->activation.empty()) plain.push_back(&node);
  }
  Absorber absorber(graph);
  // The later of two convolutions that are added takes the sum.
  for (Node* node : std::views::reverse(plain)) absorber.absorb_into(*node);
  give_relus_a_bias(graph);
}

}  // namespace tarn
