#pragma once

#include "tarn/nn/data.hpp"
#include "tarn/nn/losses.hpp"
#include "tarn/nn/trainer.hpp"

namespace tarn::nn {

using LossConfig = std::variant<CrossEntropy, BCEWithLogits, MSE, L1, Huber>;

/// How to train a model: the `training` object of its file.
struct Recipe {
  int64_t epochs = 1;
  int64_t batch = 32;
  bool shuffle = true;
  bool drop_last = false;
  int64_t seed = 0;
  int64_t accumulate = 1;
  std::optional<double> clip_norm{};
  LossConfig loss{};
  OptimizerConfig optimizer{};
  ScheduleConfig schedule{};
  std::vector<ParameterGroup> groups{};
  Augmentation augmentation{};

  /// The members that are plain values.
  Fields fields();
  void check() const;

  LoaderOptions loader_options() const;
  /// For a loop that calls `finish_accumulation` after each epoch.
  TrainerOptions trainer_options(int64_t batches_per_epoch) const;
  /// For a model with several outputs, the sum over those that have a target.
  Loss loss_function() const;
};

}  // namespace tarn::nn
