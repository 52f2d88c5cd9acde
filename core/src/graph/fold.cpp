// What can be done to the weights once, before any input arrives.

#include <algorithm>
#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/build.hpp"

namespace tarn {
namespace {

using Doubles = std::vector<double>;

/// A convolution's output channel, and the batch norm of it.
struct Channel {
  double largest_weight, bias, mean, deviation, gain, shift;

  double scale() const { return gain / deviation; }
  /// About how large its normalised values are.
  double size() const { return std::abs(gain) + std::abs(shift); }

  /// Folding subtracts the mean after scaling, and scales the weights before they are rounded.
  bool folds_accurately(DType dtype, double typical_size) const {
    const double most_cancelled = size_of(dtype) == 2 ? 16 : 256;
    const double least_normal = dtype == DType::f16 ? 0x1p-14 : 0x1p-126;
    const double most = dtype == DType::f16 ? 65504 : 0x1p127;
    const double signal = std::max(size(), typical_size);
    const double cancelled = std::abs((bias - mean) * scale());
    const bool underflows =
        largest_weight >= least_normal && largest_weight * signal / deviation < least_normal;
    return cancelled <= most_cancelled * signal && cancelled + signal <= most &&
           largest_weight * std::abs(scale()) <= most && !underflows;
  }
};

struct Folded {
  Tensor weight;
  Tensor bias;
};

/// The tensors of a convolution and of the norm after it. The biases and the gain may be undefined.
struct Pair {
  Tensor weight, bias, mean, variance, gain, shift;
  double eps;

  /// In double precision, so that the result is rounded once. Empty if it would be inaccurate.
  std::optional<Folded> folded(DType dtype) const {
    const int64_t count = weight.shape()[0];
    if (weight.is_placeholder() || mean.is_placeholder())
      return Folded{Tensor::placeholder({weight.shape(), dtype}),
                    Tensor::placeholder({{count}, dtype})};
    const auto values = [&](const Tensor& tensor, double otherwise) {
      return tensor.defined() ? tensor.to_vector<double>() : Doubles(count, otherwise);
    };
    Doubles weights = weight.to_vector<double>();
    Doubles biases = values(bias, 0);
    const Doubles means = values(mean, 0), variances = values(variance, 1), gains = values(gain, 1),
                  shifts = values(shift, 0);
    double typical_size = 0;
    for (int64_t i = 0; i < count; ++i)
      typical_size += (std::abs(gains[i]) + std::abs(shifts[i])) / static_cast<double>(count);

    const std::size_t per_channel = weights.size() / count;
    for (int64_t i = 0; i < count; ++i) {
      const std::span own = std::span(weights).subspan(i * per_channel, per_channel);
      Channel channel{0, biases[i], means[i], std::sqrt(variances[i] + eps), gains[i], shifts[i]};
      for (const double value : own)
        channel.largest_weight = std::max(channel.largest_weight, std::abs(value));
      if (!channel.folds_accurately(dtype, typical_size)) return std::nullopt;
      for (double& value : own) value *= channel.scale();
      biases[i] = (channel.bias - channel.mean) * channel.scale() + channel.shift;
    }
    const auto rounded = [&](Doubles& exact, const Shape& shape) {
      Tensor result({shape, dtype}, Device());
      result.copy_from(Tensor::borrow(exact.data(), {shape, DType::f64}));
      return result;
    };
    return Folded{rounded(weights, weight.shape()), rounded(biases, {count})};
  }
};

}  // namespace

Tensor values_of(const Constant& constant, DType dtype) {
  const Tensor& values = constant.values;
  if (values.is_placeholder()) return Tensor::placeholder({values.shape(), dtype});
  return unstretched(values).to(Device()).to(dtype).broadcast_to(values.shape());
}

void fold_norms(Graph& graph) {
  const std::vector<int> readers = graph.count_readers();
  const std::vector<Node*> makers = graph.makers();
  std::vector<Node> constants;
  for (const NormNote& norm : std::exchange(graph.norms, {})) {
    Node* maker = makers[norm.x];
    const auto* layer = maker != nullptr ? maker->op<ConvolutionLayer>() : nullptr;
    if (layer == nullptr || readers[norm.x] != 1 || readers[norm.y] == 0 ||
        maker->inputs[1] >= makers.size())
      continue;
    bool all_constant = true;
    const auto exact = [&](std::optional<ValueId> id) {
      const auto* constant =
          id && makers[*id] != nullptr ? std::get_if<Constant>(&makers[*id]->action) : nullptr;
      all_constant &= !id || constant != nullptr;
      return constant != nullptr ? constant->values : Tensor();
    };
    const Pair pair{exact(maker->inputs[1]),
                    exact(layer->bias ? std::optional(maker->inputs[2]) : std::nullopt),
                    exact(norm.mean),
                    exact(norm.variance),
                    exact(norm.gain),
                    exact(norm.shift),
                    norm.eps};
    const std::optional<Folded> folded =
        all_constant ? pair.folded(layer->convolution.dtype) : std::nullopt;
    if (!folded) continue;

    // The convolution takes the place of the norm's last node, which leaves the others dead.
    Node both{
        ConvolutionLayer{layer->convolution, true}, {maker->inputs[0]}, {norm.y}, maker->place};
    for (const Tensor& values : {folded->weight, folded->bias})
      constants.push_back(
          {Constant{values}, {}, {both.inputs.emplace_back(graph.add_value(values.type()))}});
    *makers[norm.y] = std::move(both);
  }
  graph.nodes.insert(graph.nodes.begin(), constants.begin(), constants.end());
}

void fold_constants(Graph& graph, bool with_values) {
  std::vector<int> readers = graph.count_readers();
  std::vector<Constant*> known(graph.types.size());
  for (Node& node : graph.nodes) {
    const bool folds =
        !node.inputs.empty() && node.outputs.size() == 1 &&
        !std::holds_alternative<Callback>(node.action) &&
        !std::holds_alternative<Collective>(node.action) &&
        std::ranges::all_of(node.inputs, [&](ValueId id) { return known[id] != nullptr; });
    if (folds) {
      Tensors inputs;
      for (const ValueId id : std::exchange(node.inputs, {})) {
        inputs.push_back(with_values ? values_of(*known[id], graph.types[id].dtype)
                                     : Tensor::placeholder(graph.types[id]));
        if (--readers[id] == 0) known[id]->values = {};
      }
      node.action = Constant{at_place(node.place, [&] {
        return perform(node.action, inputs, {graph.types[node.outputs[0]]})[0];
      })};
    }
    known[node.outputs[0]] = std::get_if<Constant>(&node.action);
  }
}

}  // namespace tarn
