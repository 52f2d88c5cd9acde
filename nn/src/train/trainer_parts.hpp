#pragma once

#include "nn/src/compile/watched_loss.hpp"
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
  /// What a run that resumes, and every rank, must agree with.
  Metadata settings() const;

  using StepFunction =
      std::function<StepGraphs::Results(Carried&, const Batch& share, const Tensors& further)>;
  /// Runs it on all ranks together, and also gives the size of the whole batch.
  std::pair<StepGraphs::Results, int64_t> run(const StepFunction& function, int64_t purpose,
                                              const Batch& batch, const Tensors& further);

  Notes read_checkpoint(const std::filesystem::path& path, const Notes& expected);
  /// Takes rank 0's weights, unless it has done so before.
  void follow_first_weights();
  /// Takes all that rank 0 has read from a checkpoint.
  void follow_first_checkpoint(Notes& notes);

  Module& model;
  TrainerOptions options;
  WatchedLoss watched_loss;
  StepGraphs graphs;
  InPlace in_place;
  TrainingCounts counts;
  int64_t skipped_updates = 0;
  bool has_first_weights = false;
};

}  // namespace tarn::nn
