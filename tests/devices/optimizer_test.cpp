// Optimisers and schedules on one weight. The expected values are PyTorch's.

#include <cmath>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

/// x times its weight, `uses` times over.
class Scale final : public nn::Module {
 public:
  explicit Scale(double w, DType dtype = DType::f32, int uses = 1, const Shape& shape = {1})
      : uses_(uses) {
    add_parameter({"w", Tensor::full({shape, dtype}, w, device())});
  }
  std::string type() const override { return "Scale"; }
  double w() const { return parameter("w").to_vector<double>()[0]; }

 private:
  Tensor compute(const Tensor& x) const override {
    Tensor y = x;
    for (int i = 0; i < uses_; ++i) y = y * parameter("w");
    return y;
  }

  int uses_;
};

Tensor scalar(double value, DType dtype = DType::f32) {
  return Tensor::full({{1}, dtype}, value, device());
}
doctest::Approx about(double value) { return doctest::Approx(value).epsilon(1e-6); }

/// The weight after steps with these gradients, on which a Trainer and an Optimizer must agree.
double after(double w, const std::vector<double>& gradients, const nn::OptimizerConfig& config,
             const nn::UpdateOptions& options = {}, DType dtype = DType::f32) {
  Scale fused(w, dtype), by_hand(w, dtype);
  nn::Trainer trainer(fused, total, config, device(), {.updates = options});
  nn::Optimizer optimizer(by_hand, config, options);
  for (const double g : gradients) {
    const Tensor x = scalar(g, dtype);
    trainer.step(x, x);
    optimizer.step(nn::value_and_grad(by_hand, total)(x, x).gradients);
  }
  CHECK(by_hand.w() == about(fused.w()));
  return fused.w();
}

void expect_rates(const nn::UpdateOptions& options, const std::vector<double>& expected) {
  Scale model(0);
  nn::Optimizer optimizer(model, nn::SGDConfig{.lr = 1}, options);
  for (const double lr : expected) {
    CHECK(optimizer.learning_rate() == about(lr));
    optimizer.step({{"w", scalar(1)}});
  }
}

}  // namespace

TEST_SUITE("training") {
  TEST_CASE("Adam's epsilon is not bias-corrected") {
    CHECK(after(0, {1e-8}, nn::AdamConfig{.lr = 1}) == about(-0.5));
  }

  TEST_CASE("AdamW decays the weight before its step, and Adam through the gradient") {
    CHECK(after(1, {1}, nn::AdamWConfig{.lr = 0.1, .weight_decay = 0.5}) == about(0.85));
    CHECK(after(1, {1}, nn::AdamConfig{.lr = 0.1, .weight_decay = 0.5}) == about(0.9));
  }

  TEST_CASE("Adam's epsilon survives f16") {
    CHECK(after(1, {0}, nn::AdamConfig{}, {}, DType::f16) == 1);
  }

  TEST_CASE("SGD's momentum, dampening and Nesterov") {
    CHECK(after(0, {1, 2}, nn::SGDConfig{.lr = 1, .momentum = 0.5}) == -3.5);
    CHECK(after(0, {1, 2}, nn::SGDConfig{.lr = 1, .momentum = 0.5, .dampening = 0.5}) == -2.5);
    CHECK(after(0, {1, 2}, nn::SGDConfig{.lr = 1, .momentum = 0.5, .nesterov = true}) == -4.75);
    CHECK(after(2, {0}, nn::SGDConfig{.lr = 1, .weight_decay = 0.25}) == 1.5);
  }

  TEST_CASE("clipping and groups") {
    CHECK(after(0, {8, 1}, nn::SGDConfig{.lr = 1}, {.clip_norm = 2}) == about(-3));
    CHECK(after(1, {1}, nn::SGDConfig{.lr = 1, .weight_decay = 9},
                {.groups = {{.lr_factor = 0.5}, {.match = "w", .weight_decay = 0}}}) == 0.5);
    expect_mentions(message_of([] { after(0, {}, {}, {.groups = {{.match = "v"}}}); }),
                    {R"("v" matches no parameter)"});
    expect_mentions(message_of([] { after(0, {}, {}, {.groups = {{.frozen = true}}}); }),
                    {"nothing to train"});
  }

  TEST_CASE("a weight that is used twice is stepped once") {
    Scale model(1, DType::f32, 2);
    nn::Trainer(model, total, nn::SGDConfig{.lr = 0.1}, device()).step(scalar(1), scalar(0));
    CHECK(model.w() == about(0.8));
  }

  TEST_CASE("a change to what a compiled loss captures is an error") {
    double factor = 1;
    const Tensor offset = scalar(0);
    Scale model(1);
    const auto loss = [&](const Tensor& y, const Tensor&) {
      return where(y == y, y * factor + offset + model.parameter("w"), NAN).sum();
    };
    nn::Trainer trainer(model, loss, nn::SGDConfig{}, device());
    const auto compiled = nn::compile(nn::value_and_grad(model, loss));
    for (const auto& step :
         std::vector<std::function<void()>>{[&] { trainer.step(scalar(1), scalar(0)); },
                                            [&] { compiled(scalar(1), scalar(0)); }}) {
      const auto run = [&] {
        for (int i = 0; i < 65; ++i) step();
      };
      run();
      factor = 2;
      expect_mentions(message_of(run), {"the loss captures has changed"});
      factor = 1;
      run();
      offset.copy_from(scalar(1));
      expect_mentions(message_of(run), {"the loss captures has changed"});
      offset.copy_from(scalar(0));
    }
  }

  TEST_CASE("a loss may read an activation that a layer kept") {
    struct Keeping final : nn::Module {
      Keeping() { add_parameter({"w", scalar(1)}); }
      std::string type() const override { return "Keeping"; }
      Tensor compute(const Tensor& x) const override { return kept = x * parameter("w"); }
      mutable Tensor kept;
    } model;
    const auto loss = [&](const Tensor& y, const Tensor&) { return (y + model.kept).sum(); };
    nn::Trainer trainer(model, loss, nn::SGDConfig{.lr = 1}, device());
    while (trainer.steps() < 3) trainer.step(scalar(1), scalar(0));
    CHECK(model.parameter("w").to_vector()[0] == -5);
  }

  TEST_CASE("a broadcast's gradient is summed") {
    Scale model(0, DType::f32, 1, {2, 1});
    nn::Trainer(model, total, nn::SGDConfig{.lr = 1}, device())
        .step(Tensor::full({{2, 3}}, 1), scalar(0));
    CHECK(model.parameter("w").to_vector() == std::vector<float>{-3, -3});
  }

  TEST_CASE("schedules") {
    expect_rates({nn::ConstantLRConfig{.warmup_steps = 4}}, {0.25, 0.5, 0.75, 1, 1});
    expect_rates({nn::CosineLRConfig{.warmup_steps = 2}, 5}, {0.5, 1, 1, 0.75, 0.25, 0, 0});
    expect_rates({nn::StepLRConfig{.step_size = 1, .gamma = 0.5}, 0, 2}, {1, 1, 0.5, 0.5, 0.25});
    expect_rates({nn::OneCycleLRConfig{.pct_start = 0.6}, 5}, {0.04, 0.52, 1, 0.500002, 4e-6});
    // The momentum falls from 0.95 to 0.9.
    CHECK(after(0, {1, 0}, nn::SGDConfig{.lr = 1}, {nn::OneCycleLRConfig{.pct_start = 0.6}, 5}) ==
          about(-0.04 - 0.52 * 0.9));
    expect_mentions(message_of([] { expect_rates({nn::CosineLRConfig{}}, {}); }), {"epochs"});
  }

  TEST_CASE("an Optimizer resumes from its state") {
    const nn::UpdateOptions options{nn::CosineLRConfig{}, 4};
    Scale model(1);
    nn::Optimizer first(model, nn::AdamWConfig{.lr = 0.1}, options);
    for (const double g : {1, -2}) first.step({{"w", scalar(g)}});
    Scale copy = model;
    nn::Optimizer second(copy, nn::AdamWConfig{.lr = 0.1}, options);
    second.set_state(first.state());
    for (nn::Optimizer* each : {&first, &second}) each->step({{"w", scalar(3)}});
    CHECK(copy.w() == model.w());
    expect_mentions(message_of([&] { first.step({}); }), {R"("w" needs a gradient)"});
  }

  TEST_CASE("f16 skips updates that overflow, and keeps gradients that would underflow") {
    // A matrix product reads its gradient from f16 memory, where a fused formula would not.
    const auto weight_after = [](int steps, double slope) {
      auto model = nn::LinearConfig{1, 1, false}.init();
      nn::set_weights(model, {{"weight", Tensor::zeros({1, 1})}});
      const auto loss = [slope](const Tensor& y, const Tensor&) { return y.sum() * slope; };
      nn::Trainer trainer(model, loss, nn::SGDConfig{.lr = 1}, device(), {.dtype = DType::f16});
      while (trainer.steps() < steps) trainer.step(scalar(1).unsqueeze(0), scalar(0));
      return model.parameter("weight").to_vector()[0];
    };
    // The scaled gradient is 2^18, 2^17, 2^16, and then fits.
    CHECK(weight_after(3, 4) == 0);
    CHECK(weight_after(4, 4) == -4);
    CHECK(weight_after(1, 0x1p-28) == -0x1p-28);
  }

  TEST_CASE("a gradient that is NaN at every scale ends an f16 run") {
    Scale model(0);
    const auto steep = [](const Tensor& y, const Tensor&) { return sqrt(y).sum(); };
    nn::Trainer trainer(model, steep, nn::SGDConfig{}, device(), {.dtype = DType::f16});
    expect_mentions(message_of<nn::Diverged>([&] {
                      for (int i = 0; i < 40; ++i) trainer.step(scalar(0), scalar(0));
                    }),
                    {"not finite"});
    CHECK(model.w() == 0);
  }

  TEST_CASE("memory is flat over 10,000 steps") {
    Scale model(1);
    nn::Trainer trainer(model, nn::mse_loss, nn::AdamWConfig{}, device(),
                        {.updates = {nn::OneCycleLRConfig{}, 10'000}});
    const Tensor x = scalar(1), target = scalar(3);
    const auto bytes_after = [&](int64_t steps) {
      while (trainer.steps() < steps) trainer.step(x, target);
      return device().memory_use().held + device().memory_use().cached;
    };
    const int64_t early = bytes_after(10);
    CHECK(bytes_after(10'000) <= early);
    CHECK(model.w() == doctest::Approx(3).epsilon(0.02));
  }
}
