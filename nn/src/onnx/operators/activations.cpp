#include "core/src/graph/apply.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

/// Before opset 13, it worked over all the axes from `axis` on.
template <Tensor (*function)(const Tensor&, int64_t)>
Results along_axis(const Call& call) {
  const Tensor x = call[0];
  const Shape& shape = x.shape();
  const bool is_old = call.node.opset < 13;
  const int axis = call.has("axis") ? call.axis() : shape.resolve_axis(is_old ? 1 : -1);
  if (!is_old || axis == shape.rank() - 1) return function(x, axis);
  const Shape rows{part_of(shape, 0, axis).elements(),
                   part_of(shape, axis, shape.rank()).elements()};
  return reshaped(function(reshaped(x, rows), 1), shape);
}

Results dropout_layer(const Call& call) {
  const Tensor x = call[0];
  const double ratio = call.has(1) ? call.number(1).value_or(-1) : call.real("ratio");
  if (call.has(2) && call.integer(2) != 0 && ratio != 0 && !is_training())
    throw Unsupported(
        "it was exported in training mode, and would give random results; export the model in "
        "evaluation mode");
  const auto dropped = [&](const Tensor& values) {
    return is_training() && !call.is_known ? dropout(values, ratio) : values;
  };
  if (!call.wants(1)) return dropped(x);
  const Tensor factors = dropped(call.constant(Tensor::full({}, 1).broadcast_to(x.shape())));
  return Tensors{x * factors.to(x.dtype()), factors != 0};
}

}  // namespace

Operators activation_operators() {
  return {
      {"Relu", "x", [](const Call& call) -> Results { return relu(call[0]); }},
      {"Sigmoid", "x", [](const Call& call) -> Results { return sigmoid(call[0]); }},
      {"HardSwish", "x", [](const Call& call) -> Results { return hardswish(call[0]); }},
      {"Softplus", "x", [](const Call& call) -> Results { return softplus(call[0]); }},
      {"Mish", "x", [](const Call& call) -> Results { return mish(call[0]); }},
      {"Softsign", "x", [](const Call& call) -> Results { return call[0] / (1 + abs(call[0])); }},
      {"LeakyRelu",
       "x",
       [](const Call& call) -> Results { return leaky_relu(call[0], call.real("alpha")); },
       {{"alpha", 0.01F}}},
      {"PRelu",
       "xw",
       [](const Call& call) -> Results { return where(call[0] > 0, call[0], call[0] * call[1]); },
       {},
       7},
      {"Elu",
       "x",
       [](const Call& call) -> Results { return elu(call[0], call.real("alpha")); },
       {{"alpha", 1.0}}},
      {"Selu",
       "x",
       [](const Call& call) -> Results {
         return elu(call[0], call.real("alpha")) * call.real("gamma");
       },
       {{"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
       6},
      {"Celu",
       "x",
       [](const Call& call) -> Results {
         const double alpha = call.real("alpha");
         return relu(call[0]) + expm1(where(call[0] > 0, 0, call[0]) / alpha) * alpha;
       },
       {{"alpha", 1.0}}},
      {"Gelu",
       "x",
       [](const Call& call) -> Results {
         return call.choice("approximate", {"none", "tanh"}) == 0 ? gelu(call[0])
                                                                  : gelu_tanh(call[0]);
       },
       {{"approximate", "none"}}},
      {"HardSigmoid",
       "x",
       [](const Call& call) -> Results {
         return minimum(relu(call[0] * call.real("alpha") + call.real("beta")), 1);
       },
       {{"alpha", 0.2F}, {"beta", 0.5}}},
      {"Swish",
       "x",
       [](const Call& call) -> Results {
         const double alpha = call.real("alpha");
         return alpha == 1 ? silu(call[0]) : call[0] * sigmoid(call[0] * alpha);
       },
       {{"alpha", 1.0}}},
      {"Softmax", "x", along_axis<softmax>, {{"axis"}}},
      {"LogSoftmax", "x", along_axis<log_softmax>, {{"axis"}}},
      {"Dropout", "xkk", dropout_layer, {{"ratio", 0.5}, {"seed"}}, 7}};
}

}  // namespace tarn::nn::onnx
