#include <cmath>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

Tensor squares(const Tensors& outputs, const Tensors& /*targets*/) {
  return (outputs.back() * outputs.back()).mean() + outputs[0].mean();
}

nn::AnyModule model_of(std::string_view json) {
  nn::AnyModule model = nn::ModelFile::from_json(json).model;
  nn::randomize_weights(*model, 1);
  model->to(device());
  return model;
}

}  // namespace

TEST_SUITE("graphs") {
  TEST_CASE("each function's gradient agrees with finite differences") {
    expect_complete(conformance::check_functions(device(), sweep().threads));
  }

  TEST_CASE("random graphs agree with the reference, eager and compiled") {
    expect_complete(conformance::sweep_graphs(device(), sweep({.cases = 200})));
  }

  TEST_CASE("integers and bools keep their types and all their bits") {
    const int64_t odd = (int64_t{1} << 60) + 1;
    const Tensor x = Tensor::from<int64_t>({3}, {odd, -7, 300}, device());
    CHECK((x + 1).to_vector<int64_t>() == std::vector<int64_t>{odd + 1, -6, 301});
    CHECK((x % 4).to_vector<int64_t>() == std::vector<int64_t>{1, 1, 0});
    CHECK(x.to(DType::i8).to_vector<int64_t>() == std::vector<int64_t>{127, -7, 127});
    CHECK((x > 0).to_vector<bool>() == std::vector{true, false, true});
    CHECK((x > 0).sum().to_vector<int64_t>() == std::vector<int64_t>{2});
    CHECK(x.max().to_vector<int64_t>() == std::vector{odd});
    CHECK((x / 2).dtype() == DType::f32);
    CHECK(Tensor::from({4}, {1, NAN, 9, NAN}, device()).argmax().to_vector<int64_t>() ==
          std::vector<int64_t>{1});
  }

  TEST_CASE("a fused maximum of negated integers keeps every sign") {
    class Largest final : public nn::Module {
      std::string type() const override { return "Largest"; }
      Tensor compute(const Tensor& x) const override {
        return maximum(maximum(-x.slice(0, 0, 2), -x.slice(0, 2, 4)), -x.slice(0, 4, 6));
      }
    };
    const Tensor x = Tensor::from<std::int32_t>({6}, {5, 9, 7, 8, 6, 4}, device());
    CHECK(nn::compile(Largest(), device()).forward(x).to_vector<int64_t>() ==
          std::vector<int64_t>{-5, -4});
  }

  TEST_CASE("a gradient can be stopped, or be the user's own") {
    const Tensor x = Tensor::from({2}, {1.25, -2.75}, device());
    const auto slope = [&](const auto& function) {
      return gradients([&](const Tensors& in) { return function(in[0]).sum(); }, {x})[0]
          .to_vector();
    };
    CHECK(slope([](const Tensor& a) { return a * stop_gradient(a); }) == x.to_vector());
    CHECK(slope([](const Tensor& a) {
            return custom_gradient(
                [](const Tensors& in) { return Tensors{round(in[0])}; }, {a},
                [](const GradientCall& call) { return Tensors{call.dy[0] * 3}; })[0];
          }) == std::vector<float>{3, 3});
  }

  TEST_CASE("dropout drops its share, anew at each step, and alike in its gradient") {
    const nn::AnyModule dropout = model_of(R"({"type": "Dropout", "p": 0.25})");
    const Tensor ones = Tensor::full({{100, 1000}}, 1, device());
    CHECK(distance(dropout->forward(ones), ones) == 0);
    nn::Training training{.seed = 7};
    const Tensor first = dropout->forward(ones, training);
    CHECK((first == 0).mean().to_vector()[0] == doctest::Approx(0.25).epsilon(0.005));
    CHECK(first.max().to_vector()[0] == doctest::Approx(4.0 / 3));
    CHECK(((first == 0) & (dropout->forward(ones, training) == 0)).mean().to_vector()[0] ==
          doctest::Approx(0.0625).epsilon(0.005));

    training.step = 0;
    const nn::ValueAndGrad total(*dropout,
                                 [](const Tensors& y, const Tensors&) { return y[0].sum(); });
    const nn::AllGradients result = nn::compile(total).all({ones}, {}, &training);
    CHECK(distance(result.outputs[0], first) < 1e-6);
    CHECK(distance(result.inputs[0], first) < 1e-6);
  }

  TEST_CASE("stochastic depth drops whole instances") {
    const nn::AnyModule layer = model_of(R"({"type": "StochasticDepth", "p": 0.5})");
    const Tensor ones = Tensor::full({{4000, 2, 3}}, 1, device());
    const nn::ValueAndGrad total(*layer,
                                 [](const Tensors& y, const Tensors&) { return y[0].sum(); });
    for (const nn::ValueAndGrad& function : {total, nn::compile(total)}) {
      nn::Training training;
      const nn::AllGradients result = function.all({ones}, {}, &training);
      const Tensor& y = result.outputs[0];
      CHECK(distance(y.max({1, 2}), y.min({1, 2})) == 0);
      CHECK(y.mean().to_vector()[0] == doctest::Approx(1).epsilon(0.03));
      CHECK(distance(result.inputs[0], y) == 0);
    }
  }

  TEST_CASE("a 16-bit value is the same to a norm and to that norm's gradient") {
    const Tensor x = Tensor::random({8, 1}, device(), DType::bf16).broadcast_to({8, 64}).clone();
    const nn::AnyModule model = model_of(
        R"({"type": "Graph", "layers": [{"type": "Mul", "from": ["x", "x"]}, {"name": "norm", "type": "LayerNorm", "normalized_shape": 64}]})");
    const nn::ValueAndGrad total(*model,
                                 [](const Tensors& y, const Tensors&) { return y[0].sum(); });
    CHECK(abs(nn::compile(total).all({x}, {}).parameters.at("norm.weight")).max().to_vector()[0] <
          1e-3);
  }

  TEST_CASE("batch norm in training takes the batch's statistics, and keeps running ones") {
    nn::BatchNorm1d norm = nn::BatchNorm1dConfig{.num_features = 1}.init();
    nn::initialize_weights(norm, 0);
    norm.to(device());
    nn::Training training;
    CHECK(distance(norm.forward(Tensor::from({2, 1}, {1001, 1003}, device()), training),
                   Tensor::from({2, 1}, {-1, 1})) < 1e-4);
    nn::keep_statistics(norm, training);
    CHECK(norm.parameter("running_mean").to_vector()[0] == doctest::Approx(100.2));
    CHECK(norm.parameter("running_var").to_vector()[0] == doctest::Approx(1.1));
  }

  TEST_CASE("an index out of range is an error with the layer's path, eager and compiled") {
    const nn::AnyModule model = model_of(
        R"({"type": "Sequential", "layers": [{"type": "Embedding", "name": "words", "num_embeddings": 5, "embedding_dim": 3}]})");
    const nn::Executable compiled = nn::compile(model, device());
    for (const int64_t wrong : {5, -1}) {
      const Tensor x = Tensor::from<int64_t>({2}, {4, wrong}, device());
      expect_mentions(message_of([&] { model->forward(x); }), {"words", std::to_string(wrong)});
      expect_mentions(message_of([&] { compiled.forward(x); }), {"words", std::to_string(wrong)});
    }
    CHECK(compiled.forward(Tensor::from<int64_t>({2}, {4, 0}, device())).shape() == Shape{2, 3});
  }

  TEST_CASE("one executable serves any batch and length") {
    const nn::AnyModule model = model_of(
        R"({"type": "TransformerEncoderLayer", "d_model": 16, "nhead": 2, "dim_feedforward": 24})");
    const nn::Executable compiled = nn::compile(model, device());
    for (const Shape& shape :
         {Shape{5, 2, 16}, Shape{1, 1, 16}, Shape{33, 3, 16}, Shape{5, 2, 16}}) {
      const Tensor x = Tensor::random(shape, device());
      CHECK(distance(compiled.forward(x), model->forward(x)) < 1e-4);
    }
  }

  TEST_CASE("a model's gradients agree with the reference, in both modes, eager and compiled") {
    for (const auto& [path, shape] :
         std::map<std::string, Shape>{{"configs/unet.json", {2, 3, 16, 16}},
                                      {"configs/detector.json", {2, 3, 32, 32}},
                                      {"configs/audio.json", {2, 1, 2000}}}) {
      nn::ModelFile file = nn::ModelFile::load(path);
      nn::randomize_weights(*file.model, 1);
      nn::AnyModule exact = file.model;
      exact->to(DType::f64);
      exact->to(Device("reference"));
      file.model->to(device());
      const Tensor x = Tensor::random(shape, device());
      const nn::ValueAndGrad eager(*file.model, squares);
      for (const bool trains : {false, true}) {
        const auto run = [&](const nn::ValueAndGrad& function, const Tensor& input) {
          nn::Training training;
          return function.all({input}, {}, trains ? &training : nullptr);
        };
        const nn::AllGradients expected =
            run({*exact, squares}, x.to(Device("reference")).to(DType::f64));
        for (const nn::AllGradients& actual : {run(eager, x), run(nn::compile(eager), x)}) {
          double worst = distance(actual.inputs[0], expected.inputs[0]);
          for (const auto& [name, gradient] : expected.parameters)
            worst = std::max(worst, distance(actual.parameters.at(name), gradient) /
                                        (1 + abs(gradient).max().to_vector()[0]));
          CHECK_MESSAGE(worst < 2e-3, path, " in training: ", trains);
        }
      }
    }
  }
}
