#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

std::string refusal_to_run(std::string_view json) {
  return message_of([&] { ModelFile::from_json(json).model->forward(Tensor::zeros({2, 3})); });
}

}  // namespace

TEST_SUITE("graphs") {
  TEST_CASE("a graph runs its layers in the order of their sources, and is saved as it was") {
    const ModelFile file = ModelFile::from_json(
        R"({"type": "Graph", "inputs": ["a", "b"], "outputs": ["best", "parts:1"], "layers": [
      {"name": "best", "type": "Argmax", "from": "product", "dim": 1},
      {"name": "product", "type": "Mul", "from": ["a", "b"], "value": 2},
      {"name": "parts", "type": "Split", "sizes": [1, 2]}]})");
    const Tensors inputs{Tensor::from({1, 3}, {1, 5, 3}), Tensor::from<int>({3}, {4, 1, 2})};
    for (const AnyModule& model : {file.model, ModelFile::from_json(file.to_json()).model}) {
      for (const Tensors& outputs :
           {model->forward_all(inputs), compile(model, Device()).forward_all(inputs)}) {
        CHECK(outputs.at(0).dtype() == DType::i64);
        CHECK(outputs.at(0).to_vector() == std::vector<float>{2});
        CHECK(outputs.at(1).to_vector() == std::vector<float>{10, 12});
      }
    }
  }

  TEST_CASE(
      "a cycle, an unknown source and shapes that do not broadcast are errors that say where") {
    expect_mentions(
        refusal_to_run(
            R"({"type": "Graph", "layers": [{"name": "hen", "type": "ReLU", "from": "egg"}, {"name": "egg", "type": "ReLU"}]})"),
        {"cycle", "hen", "egg"});
    expect_mentions(
        refusal_to_run(
            R"({"type": "Graph", "layers": [{"name": "act", "type": "ReLU", "from": "y"}]})"),
        {"act", "\"y\""});
    expect_mentions(
        refusal_to_run(
            R"({"type": "Sequential", "layers": [{"name": "block", "type": "Graph", "layers": [
      {"name": "turned", "type": "Permute", "dims": [1, 0]}, {"name": "sum", "type": "Add", "from": ["x", "turned"]}]}]})"),
        {"block.sum", "[2, 3]", "[3, 2]"});
  }

  TEST_CASE("the shipped networks have PyTorch's parameter counts, and their own round trips") {
    for (const auto& [name, count] :
         std::map<std::string, int64_t>{{"mobilenet_v3_small", 2'542'856},
                                        {"efficientnet_b0", 5'288'548},
                                        {"densenet121", 7'978'856},
                                        {"convnext_tiny", 28'589'128},
                                        {"vit_b_16", 86'567'656}}) {
      const ModelFile file = ModelFile::load("configs/" + name + ".json");
      CHECK(file.model->parameter_count() == count);
      CHECK(ModelFile::from_json(file.to_json()).to_json() == file.to_json());
      for (const Step& step :
           plan_steps(*file.model, Device(), {file.input_shape.value_or(Shape{})}))
        CHECK_MESSAGE(!step.kernel.starts_with("reference"), name, " runs on ", step.kernel);
    }
  }

  TEST_CASE("a user's formula is one kernel") {
    const AnyModule model =
        ModelFile::from_json(
            R"({"type": "Graph", "layers": [{"type": "LayerNorm", "normalized_shape": 8},
      {"type": "Mish"}, {"name": "weights", "type": "Softmax", "dim": -1}, {"type": "Mul", "from": ["x", "weights"]}]})")
            .model;
    CHECK(plan_steps(*model, Device(), {{4, 8}}).size() == 1);
  }

  TEST_CASE("an executable lets optional inputs be left out") {
    MultiheadAttention attention = MultiheadAttentionConfig{8, 2}.init();
    randomize_weights(attention, 0);
    const Tensors inputs{
        Tensor::random({3, 8}), {}, {}, Tensor::from<bool>({3}, {false, true, false})};
    CHECK(distance(compile(attention, Device()).forward_all(inputs)[0],
                   attention.forward_all(inputs)[0]) < 1e-5);
  }

  TEST_CASE("initial weights have PyTorch's distributions") {
    const auto initial = [](AnyModule layer, const std::string& path) {
      initialize_weights(*layer, 3);
      return weights(*layer).at(path);
    };
    const auto largest = [](const Tensor& values) { return abs(values).max().to_vector()[0]; };
    CHECK(10 * largest(initial(Conv1dConfig{20, 200, 5}.init(), "weight")) ==
          doctest::Approx(1).epsilon(1e-3));
    CHECK(10 * largest(initial(ConvTranspose2dConfig{200, 25, 2}.init(), "weight")) ==
          doctest::Approx(1).epsilon(1e-3));
    CHECK(initial(EmbeddingConfig{500, 100}.init(), "weight").variance().to_vector()[0] ==
          doctest::Approx(1).epsilon(0.02));
    CHECK(largest(initial(EmbeddingConfig{5, 4, 2}.init(), "weight").slice(0, 2, 3)) == 0);
    CHECK(largest(initial(MultiheadAttentionConfig{8, 2}.init(), "out_proj.bias")) == 0);
  }

  TEST_CASE("the work of compiling grows with the graph, and no faster") {
    const auto allocations = [](int branches) {
      Concat wide;
      for (int i = 0; i < branches; ++i) wide.add(LeakyReLUConfig{}.init());
      const int64_t before = heap_allocations();
      CHECK(compile(wide, Device(), {{1, 2}}).forward(Tensor::zeros({1, 2})).shape() ==
            Shape{1, int64_t{2} * branches});
      return heap_allocations() - before;
    };
    CHECK(allocations(2000) < 5 * allocations(500));
  }
}
