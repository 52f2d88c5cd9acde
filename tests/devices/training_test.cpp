#include <cmath>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

nn::Sequential network(bool with_norm = true, double dropout = 0) {
  nn::Sequential net;
  net.add("conv",
          nn::Conv2dConfig{.in_channels = 8, .out_channels = 8, .kernel_size = 3, .bias = false}
              .init());
  if (with_norm) net.add("bn", nn::BatchNorm2dConfig{.num_features = 8}.init());
  net.add(nn::TanhConfig{}.init());
  net.add(nn::FlattenConfig{}.init());
  net.add(nn::DropoutConfig{.p = dropout}.init());
  net.add("fc", nn::LinearConfig{32, 3}.init());
  nn::initialize_weights(net, 0);
  return net;
}

nn::Batch batch(std::uint64_t seed, int64_t first = 0, int64_t end = 6) {
  return {{Tensor::random({6, 8, 4, 4}, {}, DType::f32, seed).slice(0, first, end)},
          {Tensor::from<int>({6}, {0, 1, 2, 2, 1, 0}).slice(0, first, end)}};
}

double gap(const nn::Module& a, const nn::Module& b, std::string_view prefix = "") {
  double largest = 0;
  for (const auto& [path, tensor] : nn::weights(a)) {
    if (path.starts_with(prefix))
      largest = std::max(largest, distance(tensor, nn::weights(b).at(path)));
  }
  return largest;
}

const nn::SGDConfig sgd{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01};

}  // namespace

TEST_SUITE("training") {
  TEST_CASE("a Trainer does what a loop by hand does, and evaluates with the current weights") {
    nn::Sequential fused = network(true, 0.3), by_hand = fused;
    by_hand.to(device());
    nn::Trainer trainer(fused, nn::cross_entropy, sgd, device(), {.seed = 4});
    nn::Optimizer optimizer(by_hand, sgd);
    nn::Training training{.seed = 4};
    for (int i = 0; i < 3; ++i) {
      const nn::Batch data = batch(i, 0, 6 - i / 2);
      const Tensor x = data.inputs[0].to(device()), labels = data.targets[0].to(device());
      const auto [loss, gradients] =
          nn::value_and_grad(by_hand, nn::cross_entropy)(x, labels, training);
      optimizer.step(gradients);
      nn::keep_statistics(by_hand, training);
      CHECK(trainer.step(data).loss == doctest::Approx(loss.to_vector()[0]));
      CHECK(distance(trainer.evaluate(data).outputs[0], by_hand.forward(x)) < 1e-5);
    }
    CHECK(gap(fused, by_hand) < 1e-5);
    CHECK(gap(fused, network()) > 1e-2);
    CHECK(trainer.workspace_bytes() > 0);
  }

  TEST_CASE("batch norm's running variance is unbiased, and does not cancel") {
    auto norm = nn::BatchNorm1dConfig{.num_features = 2}.init();
    nn::initialize_weights(norm, 0);
    const Tensor x = Tensor::from({2, 2}, {0, 9999, 2, 10001});
    const Tensor y = nn::Trainer(norm, total, sgd, device()).step(x, x).outputs[0];
    CHECK(distance(y, Tensor::from({2, 2}, {-1, -1, 1, 1})) < 1e-3);
    CHECK(distance(norm.parameter("running_var"), Tensor::from({2}, {1.1, 1.1})) < 1e-6);
  }

  TEST_CASE("the weight gradient of a strided depthwise convolution") {
    auto conv = nn::Conv2dConfig::from_json(R"({"in_channels": 2, "out_channels": 2, "groups": 2,
        "kernel_size": 3, "stride": 2, "padding": 1, "bias": false})")
                    .init();
    nn::set_weights(conv, {{"weight", Tensor::zeros({2, 1, 3, 3})}});
    const Tensor x = Tensor::full({{1, 2, 4, 4}}, 1);
    nn::Trainer(conv, total, nn::SGDConfig{.lr = 1}, device()).step(x, x);
    const Tensor expected = Tensor::from({3, 3}, {1, 2, 2, 2, 4, 4, 2, 4, 4});
    CHECK(distance(-conv.parameter("weight"), expected.broadcast_to({2, 1, 3, 3})) < 1e-5);
  }

  TEST_CASE("copies stay as they were, and weights that are set between steps count") {
    nn::Sequential model = network();
    nn::Trainer trainer(model, nn::cross_entropy, nn::SGDConfig{.lr = 0.1}, device());
    const double first = trainer.step(batch(0)).loss;
    const nn::Sequential copy = model;
    const std::vector<float> before = nn::weights(copy).at("fc.bias").to_vector();
    trainer.step(batch(0));
    const Tensor row = nn::weights(model).at("fc.weight").slice(0, 0, 1);
    const std::vector<float> row_before = row.to_vector();
    trainer.step(batch(0));
    CHECK(nn::weights(copy).at("fc.bias").to_vector() == before);
    CHECK(row.to_vector() == row_before);

    nn::initialize_weights(model, 0);
    CHECK(trainer.step(batch(0)).loss == first);
    model.add(nn::LinearConfig{3, 3}.init());
    expect_mentions(message_of([&] { trainer.step(batch(0)); }), {"layers have changed"});
  }

  TEST_CASE("a frozen batch norm keeps its statistics and uses them") {
    nn::Sequential model = network(), affine_only = model;
    nn::Trainer trainer(
        model, nn::cross_entropy, sgd, device(),
        {.updates = {.groups = {{.frozen = true}, {.match = "fc", .frozen = false}}}});
    const double outside_training = trainer.evaluate(batch(0)).loss;
    CHECK(trainer.step(batch(0)).loss == doctest::Approx(outside_training));
    CHECK(gap(model, network(), "conv") + gap(model, network(), "bn") == 0);
    CHECK(gap(model, network(), "fc") > 0);

    nn::Trainer(affine_only, nn::cross_entropy, sgd, device(),
                {.updates = {.groups = {{.match = "bn.weight", .frozen = true}}}})
        .step(batch(0));
    CHECK(gap(affine_only, network(), "bn.weight") == 0);
    CHECK(gap(affine_only, network(), "bn.running_mean") > 0);
  }

  TEST_CASE("accumulated batches of different sizes equal one large one") {
    nn::Sequential whole = network(false), parts = whole;
    const nn::UpdateOptions clipped{.clip_norm = 0.1};
    nn::Trainer at_once(whole, nn::cross_entropy, sgd, device(), {clipped});
    nn::Trainer in_parts(parts, nn::cross_entropy, sgd, device(), {clipped, 2});
    at_once.step(batch(0));
    at_once.step(batch(1, 0, 4));
    for (const nn::Batch& part : {batch(0, 0, 4), batch(0, 4, 6), batch(1, 0, 4)})
      in_parts.step(part);
    in_parts.finish_accumulation();
    CHECK(gap(whole, parts) < 1e-6);
  }

  TEST_CASE("a bad label or a NaN changes nothing") {
    for (const int64_t accumulate : {1, 2}) {
      nn::Sequential disturbed = network(true, 0.3), calm = disturbed;
      nn::Trainer first(disturbed, nn::cross_entropy, {}, device(), {.accumulate = accumulate});
      nn::Trainer second(calm, nn::cross_entropy, {}, device(), {.accumulate = accumulate});
      for (int i = 0; i < 2; ++i) {
        const auto& [x, labels] = batch(i);
        expect_mentions(message_of([&] { first.step(x[0], labels[0] + 1); }), {"labels", "3"});
        expect_mentions(message_of<nn::Diverged>([&] { first.step(x[0] * NAN, labels[0]); }),
                        {"NaN"});
        first.step(batch(i));
        second.step(batch(i));
      }
      CHECK(gap(disturbed, calm) == 0);
    }
  }

  TEST_CASE("several inputs, outputs and targets") {
    nn::ModelFile file = nn::ModelFile::from_json(R"({"type": "Graph", "inputs": ["ids", "x"],
        "outputs": ["sum", "table"], "layers": [
        {"name": "table", "type": "Embedding", "num_embeddings": 3, "embedding_dim": 2, "from": "ids"},
        {"name": "sum", "type": "Add", "from": ["table", "x"]}]})");
    nn::initialize_weights(*file.model, 0);
    const Tensor x = Tensor::random({3, 2});
    const nn::Batch data{{Tensor::from<int>({3}, {2, 0, 1}), x},
                         {x + 1, Tensor::full({{3, 2}}, 3)}};
    nn::Trainer trainer(*file.model, nn::Recipe{.loss = nn::mse_loss}.loss_function(),
                        nn::SGDConfig{.lr = 1.5}, device());
    CHECK(trainer.step(data).outputs.size() == 2);
    CHECK(distance(nn::weights(*file.model).at("table.weight"), Tensor::full({{3, 2}}, 2)) < 1e-5);
  }

  TEST_CASE("bf16 and f16 follow f32, with weights and statistics in f32") {
    const auto trained = [](DType dtype) {
      nn::Sequential model = network();
      const auto gentle = [](const Tensor& y, const Tensor& labels) {
        return nn::cross_entropy(y, labels) / 8;
      };
      nn::Trainer trainer(model, gentle, sgd, device(), {.dtype = dtype});
      for (int i = 0; i < 4; ++i) trainer.step(batch(i));
      return model;
    };
    const nn::Sequential exact = trained(DType::f32);
    CHECK(gap(exact, trained(DType::f64)) < 1e-5);
    for (const DType dtype : {DType::bf16, DType::f16}) {
      const nn::Sequential mixed = trained(dtype);
      for (const auto& [path, tensor] : nn::weights(mixed)) {
        CHECK(tensor.dtype() == DType::f32);
        const double change =
            distance(nn::weights(exact).at(path), nn::weights(network()).at(path));
        CHECK_MESSAGE(gap(mixed, exact, path) < 0.05 * change, path);
      }
      CHECK(gap(mixed, exact) > 0);
    }
  }

  TEST_CASE_FIXTURE(TemporaryFolder, "a resumed run has an unbroken one's bits, in 16 bits too") {
    for (const auto& [dtype, accumulate] :
         {std::pair(DType::f32, 1), {DType::bf16, 1}, {DType::f16, 2}}) {
      const auto trained = [&](int64_t steps, std::uint64_t seed, bool resumes) {
        nn::Sequential model = network(true, 0.3);
        nn::Trainer trainer(model, nn::cross_entropy, nn::AdamWConfig{.lr = 0.01}, device(),
                            {{nn::OneCycleLRConfig{}, 8}, accumulate, dtype, seed});
        if (resumes) trainer.load_checkpoint(*this / "checkpoint");
        while (trainer.steps() < steps) trainer.step(batch(trainer.steps()));
        trainer.save_checkpoint(*this / "checkpoint");
        return model;
      };
      const nn::Sequential unbroken = trained(8, 0, false);
      CHECK(gap(trained(8, 1, false), unbroken) > 0);
      trained(5, 0, false);
      CHECK(gap(trained(8, 0, true), unbroken) == 0);
    }
  }
}
