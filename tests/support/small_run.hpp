#pragma once

// The run of which tests/data/version1.checkpoint holds the first three steps.

#include <tarn/tarn.hpp>

namespace tarn::testing {

struct SmallRun {
  static nn::TrainerOptions options() {
    return {.updates = nn::UpdateOptions{nn::CosineLRConfig{.warmup_steps = 1}, 4, 1, 0.5},
            .accumulate = 2,
            .seed = 7};
  }

  explicit SmallRun(const nn::TrainerOptions& given = options(),
                    const nn::OptimizerConfig& optimizer = nn::AdamWConfig{.lr = 0.1})
      : trainer(*model, nn::mse_loss, optimizer, {}, given) {
    nn::initialize_weights(*model, 0);
  }

  void run_to(int64_t steps) {
    while (trainer.steps() < steps)
      trainer.step(Tensor::random({4, 2}, {}, DType::f32, trainer.steps()), Tensor::random({4, 2}));
  }

  nn::AnyModule model = nn::ModelFile::from_json(R"({"type": "Sequential", "layers": [
      {"type": "Linear", "in_features": 2, "out_features": 2, "bias": false},
      {"type": "BatchNorm1d", "num_features": 2}, {"type": "Dropout"}]})")
                            .model;
  nn::Trainer trainer;
};

}  // namespace tarn::testing
