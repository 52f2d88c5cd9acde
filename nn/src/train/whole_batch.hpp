#pragma once

// From what one rank works out for its share to what holds for the whole batch.

#include "nn/src/modules/batch_share.hpp"
#include "tarn/nn/trainer.hpp"

namespace tarn::nn {

/// How one batch is divided among the ranks.
class Division {
 public:
  /// Asks the other ranks. Throws if the whole batch is empty.
  Division(const Batch& share, const TrainerOptions& options, const Device& device);

  int64_t total() const { return total_; }
  /// These become inputs of the graph, so that one graph serves many divisions.
  Tensors inputs() const;
  /// What else of it the graph depends on.
  std::vector<int64_t> words() const;

  /// Traces `function` with a BatchShare, given the traced `inputs`. For a process alone it only
  /// calls it.
  Tensors traced(const Tensors& inputs, Batch batch,
                 const std::function<Tensors(const Batch&)>& function) const;

 private:
  const TrainerOptions& options_;
  Device device_;
  int64_t own_;
  int64_t before_ = 0;
  int64_t total_;
  /// This rank's samples, or for an empty share a number that the model is known to take.
  int64_t traced_samples_;
};

/// The share's part of all samples, in f64, by which its loss counts.
Tensor weight_of(const BatchShare& share);
/// The loss of the whole batch, in f64. It is NaN if any rank had an index out of range.
Tensor whole_loss(const BatchShare& share, const Tensor& loss);
/// Replaces each gradient that is defined by its sum, in buckets of about that size.
void sum_gradients(const BatchShare& share, Tensors& gradients, const Tensors& parameters,
                   int64_t bucket_bytes);
/// Replaces each that is defined by that of the lowest rank which has samples.
void take_from_first(const BatchShare& share, Tensors& statistics);

/// No samples of each of these traced outputs, if the share is empty.
Tensors own_outputs(const BatchShare& share, Tensors outputs);

}  // namespace tarn::nn
