// What the graph compiler and the backends do to make a step of training fast.

#include <fmt/format.h>

#include <cmath>
#include <tarn/tarn.hpp>

#include "core/src/graph/stateful_programs.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

double relative_error(const Tensor& actual, const Tensor& expected) {
  const Tensor wanted = expected.to(Device()).to(DType::f64);
  const Tensor difference = actual.to(Device()).to(DType::f64) - wanted;
  return std::sqrt((difference * difference).sum().to_vector<double>()[0] /
                   (wanted * wanted).sum().to_vector<double>()[0]);
}

Tensor weighted(const Tensors& outputs, const Tensors& weights) {
  return (outputs[0].to(at_least_f32(outputs[0].dtype())) * weights[0]).sum();
}

/// The worst error of a model's compiled output and gradients in `dtype`, against f32 on the CPU.
double worst_error(std::string_view json, const Shape& shape, DType dtype) {
  nn::AnyModule exact = nn::ModelFile::from_json(json).model;
  nn::randomize_weights(*exact, 1);
  nn::AnyModule model = exact;
  model->to(dtype);
  model->to(device());
  const Tensor x = Tensor::random(shape).to(MemoryFormat::channels_last);
  const Tensor dy = Tensor::random(exact->forward(x).shape(), {}, DType::f32, 1);
  nn::Training there, here;
  const nn::AllGradients expected = nn::ValueAndGrad(*exact, weighted).all({x}, {dy}, &there);
  const nn::AllGradients actual = nn::compile(nn::ValueAndGrad(*model, weighted))
                                      .all({x.to(dtype).to(device())}, {dy.to(device())}, &here);
  double worst = std::max(relative_error(actual.outputs[0], expected.outputs[0]),
                          relative_error(actual.inputs[0], expected.inputs[0]));
  for (const auto& [path, gradient] : expected.parameters)
    worst = std::max(worst, relative_error(actual.parameters.at(path), gradient));
  for (const auto& [path, statistic] : there.statistics)
    worst = std::max(worst, relative_error(here.statistics.at(path), statistic));
  return worst;
}

}  // namespace

TEST_SUITE("graphs") {
  TEST_CASE("strided convolutions of few channels or short axes have the right gradients") {
    const auto error = [](const Shape& shape, int64_t kernel, int64_t stride, DType dtype) {
      const auto gradient = [&](const Device& where, DType type) {
        nn::AnyModule layer =
            nn::ModelFile::from_json(
                fmt::format(R"({{"type": "Conv{}d", "in_channels": {}, "out_channels": 16,
                                "kernel_size": {}, "stride": {}, "padding": {}}})",
                            shape.size() - 2, shape[1], kernel, stride, kernel / 2))
                .model;
        nn::randomize_weights(*layer, 1);
        const Tensor x = Tensor::random(shape);
        const Tensor dy = Tensor::random(layer->forward(x).shape(), {}, DType::f32, 1);
        layer->to(type);
        layer->to(where);
        return nn::compile(nn::ValueAndGrad(*layer, weighted))
            .all({x.to(type).to(where)}, {dy.to(where)})
            .parameters.at("weight");
      };
      return relative_error(gradient(device(), dtype), gradient(Device(), DType::f64));
    };
    // The fault that this guards against is a race.
    for (int repeat = 0; repeat < 3; ++repeat)
      CHECK(error({31, 12, 32, 32}, 1, 2, DType::f32) < 1e-3);
    CHECK(error({2, 16, 3, 16, 16}, 3, 2, DType::bf16) < 2e-2);
    CHECK(error({4, 16, 4, 8, 8}, 3, 3, DType::bf16) < 2e-2);
    CHECK(error({8, 64, 32, 1}, 3, 2, DType::bf16) < 2e-2);
  }

  TEST_CASE("a window may reach the padding on both sides of its input") {
    for (const auto& [kernel, dilation, width] : {std::tuple(9, 1, 7), {11, 1, 9}, {5, 2, 7}}) {
      auto layer = nn::Conv2dConfig{.in_channels = 64,
                                    .out_channels = 64,
                                    .kernel_size = {1, kernel},
                                    .padding = nn::Padding::same(),
                                    .dilation = dilation}
                       .init();
      nn::randomize_weights(layer, 1);
      const Tensor x = Tensor::random({1, 64, 2, width}).to(MemoryFormat::channels_last);
      const auto both_passes = [&](const Device& on) {
        layer.to(on);
        nn::Saved saved;
        const Tensor y = layer.forward(x.to(on), saved);
        return concat({y, layer.backward(saved, x.to(on))}, 0);
      };
      CHECK(distance(both_passes(device()), both_passes(Device("reference"))) < 1e-4);
    }
  }

  TEST_CASE("16-bit attention agrees with f32, in its values and its gradients") {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      for (const auto& [queries, keys, features] :
           {std::tuple(37, 37, 64), {130, 70, 32}, {1, 9, 16}, {5, 7, 3}}) {
        for (const bool is_causal : {false, true}) {
          if (is_causal && queries == 1) continue;
          Tensors given, exact;
          for (const int length : {queries, keys, keys, queries}) {
            given.push_back(Tensor::random({2, length, 3, features}, device(), dtype, given.size())
                                .transpose(1, 2));
            exact.push_back(given.back().to(Device()).to(DType::f32));
          }
          const auto attend = [&](const Tensors& x) {
            return nn::scaled_dot_product_attention(x[0] * 3, x[1], x[2], {.is_causal = is_causal});
          };
          const auto loss = [&](const Tensors& x) {
            return (attend(x).to(DType::f32) * x[3]).sum();
          };
          INFO(to_string(dtype), " ", queries, " ", keys, " ", is_causal);
          CHECK(relative_error(attend(given), attend(exact)) < 1e-2);
          const Tensors actual = gradients(loss, given);
          const Tensors expected = gradients(loss, exact);
          for (const int i : {0, 1, 2}) CHECK(relative_error(actual[i], expected[i]) < 2e-2);
        }
      }
    }
  }

  TEST_CASE("a transformer layer trains in 16 bits") {
    for (const DType dtype : {DType::f16, DType::bf16})
      CHECK(worst_error(
                R"({"type": "TransformerEncoderLayer", "d_model": 64, "nhead": 2, "dropout": 0,
                "dim_feedforward": 96, "activation": "gelu", "batch_first": true, "norm_first": true})",
                {3, 21, 64}, dtype) < 4e-2);
  }

  TEST_CASE("a stem, depthwise layers, batch norms and joined branches train in every type") {
    const std::string_view json = R"({"type": "Sequential",
      "blocks": {"Unit": {"type": "Sequential", "layers": [
        {"type": "Conv2d", "in_channels": "$in", "out_channels": "$out", "kernel_size": "$k",
         "stride": "$s", "padding": "$p", "groups": "$g", "bias": false},
        {"type": "BatchNorm2d", "num_features": "$out"}, {"type": "$act"}]}},
      "layers": [
        {"type": "Unit", "in": 3, "out": 24, "k": 7, "s": 2, "p": 3, "g": 1, "act": "SiLU"},
        {"type": "Concat", "branches": [
          {"type": "Unit", "in": 24, "out": 24, "k": 3, "s": 2, "p": 1, "g": 24, "act": "ReLU6"},
          {"type": "Unit", "in": 24, "out": 16, "k": 1, "s": 2, "p": 0, "g": 1, "act": "ReLU"}]},
        {"type": "Residual", "activation": {"type": "ReLU"}, "layers": [
          {"type": "Unit", "in": 40, "out": 40, "k": 7, "s": 1, "p": 3, "g": 40, "act": "Identity"}]}]})";
    for (const auto& [dtype, allowed] :
         {std::pair(DType::f32, 2e-3), {DType::f16, 8e-2}, {DType::bf16, 0.2}})
      CHECK_MESSAGE(worst_error(json, {8, 3, 70, 66}, dtype) < allowed, to_string(dtype));
  }

  TEST_CASE("batch statistics survive a large mean, and an outlier wherever it is") {
    constexpr int64_t count = 60'000;
    for (const int64_t at : {int64_t{0}, count / 6, count / 2, count - 1}) {
      std::vector<float> values = (Tensor::random({count, 4}) + 1e4).to_vector();
      values[at * 4] = 1e7;
      const Tensor x = Tensor::from({count, 4}, values);
      const nn::Normalized result = nn::normalize(x.to(device()), {0}, {}, {}, 0);
      const Tensor exact = x.to(DType::f64).variance(0, keep_axes, 0);
      CHECK(distance(result.variance.to(Device()) / exact, Tensor::ones_like(exact)) < 1e-4);
    }
  }

  TEST_CASE("arithmetic writes straight into a concatenation") {
    nn::AnyModule model = nn::ModelFile::from_json(R"({"type": "Concat", "branches": [
      {"type": "Sigmoid"}, {"type": "ReLU"}, {"type": "Tanh"}]})")
                              .model;
    for (const MemoryFormat format : formats) {
      const Tensor x = Tensor::random({2, 8, 6, 6}, device()).to(format);
      const nn::Executable compiled = nn::compile(*model, device(), x.type());
      CHECK(compiled.steps().size() == 3);
      CHECK(distance(compiled.forward(x), concat({sigmoid(x), relu(x), tanh(x)}, 1)) < 1e-6);
    }
  }

  TEST_CASE("state is updated in place, from its values before the call") {
    const auto step = [](Tensors& state, const Tensors& inputs) {
      const Tensors old = state;
      state[0] = old[1];
      state[1] = old[0] + old[1] * inputs[0];
      state[2] = old[2].transpose(0, 1) + 1;
      state[3] = old[3] * 0.5 + old[4];
      state[4] = old[4] - old[3] * state[3];
      Tensors sums;
      for (const Tensor& each : old) sums.push_back(each.sum(0).max());
      return sums;
    };
    StatefulPrograms programs({.replays = true});
    Tensors state, expected;
    for (int i = 0; i < 5; ++i)
      expected.push_back(
          state.emplace_back(Tensor::random({64, 64}, device(), DType::f32, i)).clone());
    for (int round = 0; round < 6; ++round) {
      if (round == 3) state[1] = state[1].clone();
      const Tensor factor = Tensor::full({{}}, 0.1 * round, device());
      const Tensors sums = programs.run(step, state, {factor}, {});
      const Tensors wanted = step(expected, {factor});
      for (int i = 0; i < 5; ++i) {
        CHECK(relative_error(state[i], expected[i]) < 1e-5);
        CHECK(relative_error(sums[i], wanted[i]) < 1e-4);
      }
    }
  }
}
