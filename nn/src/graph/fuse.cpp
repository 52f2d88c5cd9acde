#include "nn/src/graph/fuse.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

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

  /// Whether the folded convolution is about as accurate in `dtype` as the two layers are.
  bool is_accurate(const Tensor& weight, const Tensor& bias, DType dtype) const {
    const std::vector<double> weights = weight.to_vector<double>();
    const std::vector<double> biases = bias.to_vector<double>();
    const std::vector<double> gains = gain().to_vector<double>();
    const std::vector<double> shifts = shift().to_vector<double>();
    const std::vector<double> means = mean().to_vector<double>();
    const std::vector<double> variances = variance().to_vector<double>();
    double typical = 0;
    for (std::size_t channel = 0; channel < gains.size(); ++channel)
      typical += (std::abs(gains[channel]) + std::abs(shifts[channel])) /
                 static_cast<double>(gains.size());
    const double most_cancelled = size_of(dtype) == 2 ? 16 : 256;
    const double least_normal = dtype == DType::f16 ? 0x1p-14 : 0x1p-126;
    const double most = dtype == DType::f16 ? 65504 : 0x1p127;
    const std::size_t per_channel = weights.size() / gains.size();
    for (std::size_t channel = 0; channel < gains.size(); ++channel) {
      const double deviation = std::sqrt(variances[channel] + eps);
      const double scale = std::abs(gains[channel]) / deviation;
      const double size = std::max(std::abs(gains[channel]) + std::abs(shifts[channel]), typical);
      const double cancelled = std::abs(biases[channel] - means[channel]) * scale;
      double largest = 0;
      for (const double value : std::span(weights).subspan(channel * per_channel, per_channel))
        largest = std::max(largest, std::abs(value));
      const bool underflows = largest >= least_normal && largest * size / deviation < least_normal;
      if (!(cancelled <= most_cancelled * size &&
            std::max(largest * scale, cancelled + size) <= most) ||
          underflows)
        return false;
    }
    return true;
  }
};

class Fuser {
 public:
  Fuser(Graph& graph, NodeId output, bool with_weights)
      : nodes_(graph.nodes), readers_(count_readers(graph, output)), with_weights_(with_weights) {}

  void run() {
    for (NodeId id = 0; id < readers_.size(); ++id) {
      if (readers_[id] == 0) continue;
      if (nodes_[id].op<ChannelNorm>() != nullptr) fold_batch_norm(id);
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

  bool has_constant_weights(NodeId id) const {
    return std::all_of(nodes_[id].inputs.begin() + 1, nodes_[id].inputs.end(), [&](NodeId input) {
      return std::holds_alternative<Node::Constant>(nodes_[input].action);
    });
  }

  std::function<Tensor()> weight(NodeId id, int input) const {
    return std::get<Node::Constant>(nodes_[nodes_[id].inputs[input]].action).load;
  }

  void set_weight(NodeId id, int input, std::function<Tensor()> load) {
    const NodeId old = std::exchange(nodes_[id].inputs[input], nodes_.size());
    nodes_.push_back({Node::Constant{std::move(load)}, {}, nodes_[old].value, nodes_[id].call});
  }

  void fold_batch_norm(NodeId id) {
    if (!has_constant_weights(id)) return;
    const NodeId source = nodes_[id].inputs[0];
    const DType dtype = nodes_[id].value.dtype();
    const Folding folding{weight(id, 1), weight(id, 2), weight(id, 3), weight(id, 4),
                          nodes_[id].op<ChannelNorm>()->eps};
    if (open_conv(source) == nullptr || !has_constant_weights(source)) return;
    if (with_weights_ && !folding.is_accurate(weight(source, 1)(), weight(source, 2)(), dtype))
      return;
    absorb(id, source);
    for (const int input : {1, 2}) {
      set_weight(id, input, [folding, is_bias = input == 2, original = weight(id, input), dtype] {
        return folding.apply(original(), is_bias, dtype);
      });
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
  bool with_weights_;
};

}  // namespace

void fuse(Graph& graph, NodeId output, bool with_weights) {
  Fuser(graph, output, with_weights).run();
}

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
