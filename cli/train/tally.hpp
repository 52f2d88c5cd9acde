#pragma once

#include <tarn/nn/recipe.hpp>

namespace tarn::cli {

/// The loss and the accuracy over some batches.
struct Tally {
  double samples = 0;
  double loss_sum = 0;
  /// The labels of the first output that are not ignored, and those that the model got right.
  double labels = 0;
  double hits = 0;
  double seconds = 0;

  /// The ranks call it together, each with its share of the batch.
  void add(const nn::StepResult& result, const nn::Batch& batch, const nn::LossConfig& loss,
           const Ranks& ranks);

  double loss() const { return loss_sum / samples; }
  /// A regression has none.
  std::optional<double> accuracy() const {
    return labels > 0 ? std::optional(hits / labels) : std::nullopt;
  }
  /// "loss 0.2151, accuracy 92.40%"
  std::string text() const;
};

}  // namespace tarn::cli
