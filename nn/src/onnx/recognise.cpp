// Layers that exporters spell out. A recognised layer keeps its nodes, and runs those whenever the
// shapes or the constants of a call are not what its own function takes.

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "nn/src/onnx/operators.hpp"
#include "nn/src/onnx/pattern.hpp"

namespace tarn::nn::onnx {
namespace {

/// Inputs: x, eps, the weight, the bias.
Results layer_norm(const Call& call) {
  const Shape& shape = call.shape(0);
  std::vector<std::optional<Shape>> axes;
  for (const Node& node : call.node.graphs[0].nodes) {
    const Call mean(node, call.frame);
    if (node.op->name == "ReduceMean")
      axes.push_back(mean.flag("keepdims") ? mean.list_or_input("axes", 1) : std::nullopt);
  }
  const auto fits = [&](std::size_t i) {
    return !call.has(i) || broadcast(call.shape(i), shape) == shape;
  };
  const std::optional<double> eps = call.number(1);
  const Shape reduced = axes[0].value_or(Shape());
  if (reduced.empty() || std::ranges::count(axes, reduced) < std::ssize(axes) || !eps || !fits(1) ||
      !fits(2) || !fits(3) || !is_floating(call.dtype(0)))
    return call.spelled_out();
  std::vector<int> resolved;
  for (const int64_t axis : reduced) resolved.push_back(shape.resolve_axis(axis));
  return normalize(call[0], resolved, call.optional(2), call.optional(3), *eps).y;
}

/// Inputs: x, the weight, the bias.
Results linear_layer(const Call& call) {
  const Shape& weight = call.shape(1);
  if (weight.rank() != 2 || call.shape(2) != Shape{weight[1]} || !is_floating(call.dtype(0)))
    return call.spelled_out();
  return linear(call[0], call[1].transpose(0, 1), call[2]);
}

/// Inputs: the query, the transposed key, the value, a mask, three factors and a divisor.
Results attention(const Call& call) {
  const int rank = call.shape(0).rank();
  const Call softmax = call.part({"Softmax"});
  const int64_t axis = softmax.has("axis")       ? softmax.integer("axis")
                       : softmax.node.opset < 13 ? 1
                                                 : -1;
  bool fits = rank >= 2 && call.shape(1).rank() == rank && call.shape(2).rank() == rank &&
              (axis == -1 || axis == rank - 1) && is_floating(call.dtype(0)) &&
              (!call.has(3) || (call.shape(3).rank() <= rank && is_floating(call.dtype(3))));
  double scale = 1;
  for (std::size_t i = 4; i < 8; ++i) {
    const std::optional<double> factor = call.has(i) ? call.number(i) : 1.0;
    fits &= factor && (!call.has(i) || call.shape(i).rank() <= rank);
    scale *= i < 7 ? factor.value_or(1) : 1 / factor.value_or(1);
  }
  if (!fits) return call.spelled_out();
  return scaled_dot_product_attention(call[0], call[1].transpose(-1, -2), call[2],
                                      {.mask = call.optional(3), .scale = scale});
}

Results padded_window(const Call& call) {
  const Call pad = call.part({"Pad"});
  const std::optional<double> filler = pad.has(2) ? pad.number(2) : pad.real("value");
  const Call window(call.node.graphs[0].nodes.back(), call.frame);
  const Tensor y = pad.text("mode") == "constant" && filler && !pad.is_known && !window.wants(1)
                       ? with_more_padding(window, pad[0], pads_of(pad), *filler)
                       : Tensor();
  return y.defined() ? Results(y) : call.spelled_out();
}

/// The three orders in which x, a half and `gate` are multiplied.
std::string gelu_of(std::string_view gate) {
  return fmt::format("Mul(Mul(x,{0}),0.5)|Mul(Mul(x,0.5),{0})|Mul(x,Mul({0},0.5))", gate);
}

std::string unit_variance() {
  const std::string centred = "Sub(x,ReduceMean(x))";
  return fmt::format("Div({0},Sqrt(Add(ReduceMean(Pow({0},2)|Mul({0},{0})),E)))", centred);
}

std::string attended() {
  const std::string products = "MatMul(Mul(q,A)|q,Mul(k,B)|k)";
  const std::string scores = fmt::format("Mul({0},C)|Div({0},D)|{0}", products);
  const std::string weights = fmt::format("Softmax(Add({0},m)|{0})", scores);
  return fmt::format("MatMul(Where(IsNaN({0}),0,{0})|{0},v)", weights);
}

struct Recognised {
  Pattern pattern;
  /// The pattern's letters, in the order of the operator's inputs.
  std::string_view inputs;
  Operator op;
};

const std::vector<Recognised>& recognised() {
  const auto padded = [](std::string_view name, std::string_view pattern, std::string_view inputs) {
    return Recognised{Pattern(pattern), inputs, {name, "x*", padded_window}};
  };
  static const std::vector<Recognised> all{
      {Pattern(gelu_of("Add(Erf(Div(x,1.41421356)|Mul(x,0.70710678)),1)")),
       "x",
       {"Gelu", "x", [](const Call& call) -> Results { return gelu(call[0]); }}},
      {Pattern(
           gelu_of("Add(Tanh(Mul(Add(x,Mul(Pow(x,3)|Mul(x,Mul(x,x)),0.044715)),0.79788456)),1)")),
       "x",
       {"Gelu", "x", [](const Call& call) -> Results { return gelu_tanh(call[0]); }}},
      {Pattern("Mul(x,Sigmoid(x))"),
       "x",
       {"Swish", "x", [](const Call& call) -> Results { return silu(call[0]); }}},
      {Pattern(fmt::format("Add(Mul({0},W),B)|Mul({0},W)|{0}", unit_variance())),
       "xEWB",
       {"LayerNormalization", "x*", layer_norm}},
      {Pattern(attended()), "qkvmABCD", {"Attention", "x*", attention}},
      {Pattern("Add(MatMul(x,W),B)"), "xWB", {"Linear", "x*", linear_layer}},
      padded("Conv", "Conv(Pad(x))", "x"),
      padded("MaxPool", "MaxPool(Pad(x))", "x"),
      padded("AveragePool", "AveragePool(Pad(x))", "x")};
  return all;
}

}  // namespace

void recognise_layers(Network& network) {
  std::vector<Node>& nodes = network.graph.nodes;
  const Matcher matcher(network);
  // From the end, so that a pattern is found whole before any tail of it.
  for (Node& last : std::views::reverse(nodes)) {
    for (const auto& [pattern, inputs, op] : recognised()) {
      const std::optional<Match> match =
          last.op != nullptr ? matcher.find(pattern, last) : std::nullopt;
      if (!match) continue;
      Node layer{&op, last.opset, last.path, {}, {last.outputs[0]}, {}, {}};
      if (layer.path.size() > 1) layer.path.back().name = op.name;
      if (last.op->name == op.name) layer.attributes = last.attributes;
      for (const char letter : inputs)
        layer.inputs.push_back(match->values.contains(letter) ? match->values.at(letter) : absent);
      Graph& parts = layer.graphs.emplace_back(Graph{.outputs = layer.outputs});
      for (Node* part : match->nodes) parts.nodes.push_back(std::exchange(*part, {}));
      last = std::move(layer);
      break;
    }
  }
  std::erase_if(nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace tarn::nn::onnx
