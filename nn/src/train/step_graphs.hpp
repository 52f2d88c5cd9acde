#pragma once

#include "nn/src/compile/differentiation.hpp"
#include "nn/src/train/update_rule.hpp"
#include "tarn/nn/batch.hpp"

namespace tarn::nn {

/// What a Trainer does to tensors. These functions are traced, and keep nothing of their own.
/// Under a BatchShare, their batch is a share, and all but their outputs are of the whole batch.
struct StepGraphs {
  struct Results {
    Tensor loss{};
    /// Of the gradients, if an update took it.
    Tensor norm{};
    Tensors outputs{};
  };

  const Module& model;
  Loss loss;
  UpdateRule rule;
  DType dtype;
  bool accumulates;
  int64_t bucket_bytes;

  bool scales_loss() const { return dtype == DType::f16; }

  /// Placeholders for the state that they carry, and its first values.
  NamedTensors state_like(const Tensors& parameters) const;
  NamedTensors first_state(const Tensors& parameters) const;

  /// Forward and backward, and then an update, or else an addition to the sums of gradients.
  Results learn(Carried& carried, const Batch& batch, const Tensor& key,
                const Tensors& rates) const;
  /// Updates from the sums, which are over that many samples, and clears them.
  Results update_from_sums(Carried& carried, const Tensor& samples, const Tensors& rates) const;
  Results evaluate(const Carried& carried, const Batch& batch) const;

  static constexpr const char* scale_name = "loss_scale";
  static constexpr const char* sum_prefix = "gradient_sum/";

 private:
  Differentiation differentiation(const Parameters& parameters) const;
  /// Both passes. There is a statistic for each parameter, which is undefined unless it changes.
  Differentiation::Results passes(const Carried& carried, const Batch& batch,
                                  const Tensor& key) const;
  /// `UpdateRule::apply` with loss scaling.
  Tensor update(Carried& carried, UpdateRule::Call call) const;
};

}  // namespace tarn::nn
