#include "nn/src/graph/fuse.hpp"

#include <algorithm>
#include <cmath>

namespace tarn::nn {
namespace {

/// A batch norm, as a change to the weight and the bias of the convolution before it.
struct Folding {
  std::function<Tensor()> gain, shift, mean, variance;
  double eps;

  /// In double precision, so that the result is rounded once.
  Tensor apply(const Tensor& original, bool is_bias, DType dtype) const {
    std::vector<double> values = original.to_vector<double>();
    const std::vector<double> gains = gain().to_vector<double>();
    const std::vector<double> shifts = shift().to_vector<double>();
    const std::vector<double> means = mean().to_vector<double>();
    const std::vector<double> variances = variance().to_vector<double>();
    const std::size_t per_channel = values.size() / gains.size();
    for (std::size_t channel = 0; channel < gains.size(); ++channel) {
      const double scale = gains[channel] / std::sqrt(variances[channel] + eps);
      for (double& value : std::span(values).subspan(channel * per_channel, per_channel)) {
        value = is_bias ? (value - means[channel]) * scale + shifts[channel] : value * scale;
      }
    }
    Tensor folded({original.shape(), dtype}, Device());
    folded.copy_from(Tensor::borrow(values.data(), {original.shape(), DType::f64}));
    return folded;
  }
};

class Fuser {
 public:
  Fuser(Graph& graph, NodeId output)
      : nodes_(graph.nodes), readers_(count_readers(graph, output)) {}

  void run() {
    for (NodeId id = 0; id < readers_.size(); ++id) {
      if (readers_[id] == 0) continue;
      if (nodes_[id].op<BatchNorm>() != nullptr) fold_batch_norm(id);
      if (const auto* each = nodes_[id].op<Elementwise>())
        each->add ? fuse_add(id) : fuse_activation(id);
    }
  }

 private:
  /// The convolution at `id`, if only one node reads it and it is still linear.
  const Conv* open_conv(NodeId id) const {
    const Conv* conv = nodes_[id].op<Conv>();
    return conv != nullptr && readers_[id] == 1 && !conv->accumulate &&
                   conv->activation == Activation{}
               ? conv
               : nullptr;
  }

  /// `reader` becomes `source`, which nothing reads any more.
  Node& absorb(NodeId reader, NodeId source) {
    Node& node = nodes_[reader];
    node.action = nodes_[source].action;
    node.inputs = nodes_[source].inputs;
    node.call = nodes_[source].call;
    return node;
  }

  void fold_batch_norm(NodeId id) {
    const Node norm = nodes_[id];
    const auto has_constant_weights = [&](const Node& node) {
      return std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](NodeId input) {
        return std::holds_alternative<Node::Constant>(nodes_[input].action);
      });
    };
    if (open_conv(norm.inputs[0]) == nullptr || !has_constant_weights(norm) ||
        !has_constant_weights(nodes_[norm.inputs[0]]))
      return;
    const Node conv = absorb(id, norm.inputs[0]);
    const auto load = [&](const Node& node, int input) {
      return std::get<Node::Constant>(nodes_[node.inputs[input]].action).load;
    };
    const Folding folding{load(norm, 1), load(norm, 2), load(norm, 3), load(norm, 4),
                          std::get<BatchNorm>(std::get<Op>(norm.action)).eps};
    for (const int input : {1, 2}) {
      const auto folded = [folding, is_bias = input == 2, original = load(conv, input),
                           dtype = conv.value.dtype()] {
        return folding.apply(original(), is_bias, dtype);
      };
      nodes_[id].inputs[input] = nodes_.size();
      nodes_.push_back({Node::Constant{folded}, {}, nodes_[conv.inputs[input]].value, conv.call});
    }
  }

  void fuse_add(NodeId id) {
    const std::vector<NodeId> terms = nodes_[id].inputs;
    for (const int side : {0, 1}) {
      if (open_conv(terms[side]) == nullptr) continue;
      Node& node = absorb(id, terms[side]);
      node.op<Conv>()->accumulate = true;
      node.inputs.push_back(terms[1 - side]);
      return;
    }
  }

  void fuse_activation(NodeId id) {
    const NodeId source = nodes_[id].inputs[0];
    const Activation* earlier = activation_of(nodes_[source]);
    if (readers_[source] != 1 || earlier == nullptr || *earlier != Activation{}) return;
    const Activation activation = nodes_[id].op<Elementwise>()->activation;
    *activation_of(absorb(id, source)) = activation;
  }

  static Activation* activation_of(Node& node) {
    if (auto* conv = node.op<Conv>()) return &conv->activation;
    if (auto* linear = node.op<InnerProduct>()) return &linear->activation;
    if (auto* each = node.op<Elementwise>()) return &each->activation;
    return nullptr;
  }

  std::vector<Node>& nodes_;
  std::vector<int> readers_;
};

}  // namespace

void fuse(Graph& graph, NodeId output) { Fuser(graph, output).run(); }

std::vector<int> count_readers(const Graph& graph, NodeId output) {
  std::vector<int> readers(graph.nodes.size());
  readers[output] = 1;
  for (NodeId id = output; id > 0; --id) {
    if (readers[id] == 0) continue;
    for (const NodeId input : graph.nodes[id].inputs) ++readers[input];
  }
  return readers;
}

}  // namespace tarn::nn
