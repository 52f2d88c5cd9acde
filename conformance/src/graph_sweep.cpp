// Random graphs of tensors of rank 4, run eagerly, compiled, and on the reference in f64.

#include <algorithm>
#include <cmath>
#include <tarn/nn/functions.hpp>
#include <tarn/nn/gradients.hpp>

#include "conformance/src/harness.hpp"

namespace tarn::conformance {
namespace {

constexpr int64_t most_graph_elements = 40'000;

/// `x`, cut down until it broadcasts to `shape`.
Tensor fitted(Tensor x, const Shape& shape) {
  for (int axis = 0; axis < 4; ++axis)
    x = x.slice(axis, 0, x.shape()[axis] < shape[axis] ? 1 : shape[axis]);
  return x;
}

Tensor rearranged(const Tensor& x, const Tensor& other, int axis, Dice& dice) {
  const int64_t length = x.shape()[axis];
  switch (dice.between(0, x.shape().elements() < most_graph_elements ? 8 : 5)) {
    case 0: return x.transpose(axis, (axis + 1) % 4);
    case 1: return x.flip(axis);
    case 2: return x.slice(axis, length / 3, length, dice.between(1, 2));
    case 3: return x.reshape({x.shape()[1], -1, 1, x.shape()[0]});
    case 4: return roll(x, 2, axis);
    case 5: return x.to(dice.pick({MemoryFormat::channels_first, MemoryFormat::channels_last}));
    case 6: return concat({x, fitted(other, x.shape()).broadcast_to(x.shape())}, axis);
    case 7: return pad(x, {1, 0}, {0, 2}, dice.pick({PadMode::constant, PadMode::replicate}));
    default: return take(x, Tensor::from<int64_t>({3}, {-1, 0, length / 2}, x.device()), axis);
  }
}

/// Rounding may put a value on either side of a kink, so a graph for gradients is `smooth`.
Tensor computed(const Tensor& x, const Tensor& other, int axis, bool smooth, Dice& dice) {
  const Tensor y = fitted(other, x.shape());
  const Shape& shape = x.shape();
  switch (dice.between(0, smooth ? 11 : 15)) {
    case 0: return x + y;
    case 1: return y * x;
    case 2: return x / (y * y + 1) - 0.5;
    case 3: return tanh(x);
    case 4: return nn::gelu(x);
    case 5: return x.mean(axis, keep_axes);
    case 6: return x - (x * y).mean({axis, (axis + 2) % 4}, keep_axes);
    case 7: return nn::softmax(x, axis);
    case 8: return nn::normalize(x, {axis}, y, {}, 0.1).y;
    case 9:
      return matmul(x, x.transpose(2, 3).slice(3, 0, std::min<int64_t>(shape[2], 5))) / shape[3];
    case 10: return sigmoid(x.mean({2, 3}, keep_axes)) * x;
    case 11:
      return nn::conv2d(
          x, fitted(other, {3, shape[1], 1, 1}).broadcast_to({3, shape[1], 1, 1}) / shape[1]);
    case 12: return relu(x);
    case 13: return maximum(x, y);
    case 14: return x.max(axis, keep_axes);
    default: return where(isnan(x), y, x);
  }
}

class RandomGraph final : public nn::MultiModule {
 public:
  RandomGraph(std::uint64_t seed, bool smooth) : seed_(seed), smooth_(smooth) {}
  std::string type() const override { return "RandomGraph"; }

 private:
  Tensors compute_all(const Tensors& inputs) const override {
    Dice dice(seed_);
    Tensors values = inputs;
    const auto any = [&] { return values[dice.between(0, std::ssize(values) - 1)]; };
    for (int64_t steps = dice.between(1, 10); steps > 0; --steps) {
      const Tensor x = dice.one_in(4) ? any() : values.back();
      const Tensor other = any();
      const auto axis = static_cast<int>(dice.between(0, 3));
      values.push_back(dice.one_in(3) ? rearranged(x, other, axis, dice)
                                      : computed(x, other, axis, smooth_, dice));
    }
    return {values.back(), any()};
  }

  std::uint64_t seed_;
  bool smooth_;
};

Tensor waves(const Tensors& outputs, const Tensors& /*targets*/) {
  return sin(outputs[0]).sum() + cos(outputs[1]).sum();
}

std::string compared(const std::string& what, const Tensors& actual, const Tensors& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::string problem =
            far_from(what + " " + std::to_string(i), actual.at(i), expected[i], 1e-4);
        !problem.empty())
      return problem;
  }
  return "";
}

std::string problem_with(std::uint64_t seed, const Device& device) {
  Dice dice(~seed);
  const bool smooth = dice.one_in(2);
  const RandomGraph graph(seed, smooth);
  const Shape shape{dice.between(1, 3), dice.pick({1, 3, 8, 40}), dice.pick({1, 5, 12}),
                    dice.pick({2, 7, 16, 72})};
  Tensors exact, inputs;
  for (int64_t i = dice.between(1, 3); i > 0; --i) {
    std::vector<float> values = plain_values({shape}, dice).to_vector();
    if (!smooth && dice.one_in(3)) values[dice.between(0, std::ssize(values) - 1)] = NAN;
    exact.push_back(Tensor::from(shape, values, reference()).to(DType::f64));
    inputs.push_back(
        Tensor::from(shape, values, device)
            .to(dice.pick({MemoryFormat::channels_first, MemoryFormat::channels_last})));
  }
  const Tensors expected = graph.forward_all(exact);
  std::string problem =
      compared("eager output", graph.forward_all(inputs), expected) +
      compared("compiled output", nn::compile(graph, device).forward_all(inputs), expected);
  if (!smooth || !problem.empty()) return problem;
  const nn::ValueAndGrad loss(graph, waves);
  const Tensors slopes = loss.all(exact, {}).inputs;
  return compared("eager gradient", loss.all(inputs, {}).inputs, slopes) +
         compared("compiled gradient", nn::compile(loss).all(inputs, {}).inputs, slopes);
}

}  // namespace

Report sweep_graphs(const Device& device, const Sweep& sweep) {
  return run_cases(sweep, [&](std::uint64_t seed) {
    return judge("graphs", "graph of seed " + std::to_string(seed),
                 [&] { return problem_with(seed, device); });
  });
}

}  // namespace tarn::conformance
