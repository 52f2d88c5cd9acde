#pragma once

#include "nn/src/train/checkpoint_file.hpp"
#include "nn/src/train/step_graphs.hpp"
#include "tarn/nn/trainer.hpp"

namespace tarn::nn {

struct Trainer::Parts {
  Parts(Module& trained, Loss loss, const OptimizerConfig& optimizer, const Device& device,
        const TrainerOptions& given);

  /// Makes the optimiser's state, which evaluation alone does without.
  void start();
  /// Throws if the gradients' norm, which may be undefined, shows that training cannot go on.
  void check_norm(const Tensor& norm);

  Module& model;
  TrainerOptions options;
  StepGraphs graphs;
  InPlace in_place;
  TrainingCounts counts;
  int64_t skipped_updates = 0;
};

}  // namespace tarn::nn
