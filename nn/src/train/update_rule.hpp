#pragma once

#include "nn/src/train/in_place.hpp"
#include "nn/src/train/parameter_groups.hpp"
#include "nn/src/train/schedules.hpp"

namespace tarn::nn {

/// An optimiser as a pure function of tensors, which is traced as part of a step.
class UpdateRule {
 public:
  struct Call {
    /// One for each parameter; undefined for those that are not trained.
    Tensors gradients;
    /// What `scheduled` gave.
    Tensors rates;
    /// One bool. Unless it is true, nothing changes.
    Tensor is_sound;
    /// If defined, one number that the gradients are multiplied by first.
    Tensor factor{};
    /// Whether to take the gradients' norm even without clipping.
    bool checks_norm = false;
  };

  UpdateRule(const Module& model, OptimizerConfig config, UpdateOptions options);

  const std::vector<Treatment>& parameters() const { return parameters_; }
  const OptimizerConfig& config() const { return config_; }
  const UpdateOptions& options() const { return options_; }

  Rates rates(int64_t update) const;
  /// The same as tensors, which are inputs of the graph.
  Tensors scheduled(int64_t update, const Device& device) const;
  /// Placeholders for its state, which starts at 0.
  NamedTensors state_like(const Tensors& parameters) const;

  /// If it takes the gradients' norm, it returns that, and changes nothing unless it is finite.
  /// Otherwise no update waits for another parameter's gradient.
  Tensor apply(Carried& carried, Call call) const;

 private:
  /// The names of the tensors that it keeps for each trained parameter.
  std::vector<std::string> moment_names() const;

  OptimizerConfig config_;
  UpdateOptions options_;
  std::vector<Treatment> parameters_;
};

/// Throws unless the optimiser's settings agree with each other and with the schedule.
void check(const OptimizerConfig& config, const ScheduleConfig& schedule);

/// One bool for each element.
Tensor is_finite(const Tensor& x);
NamedTensors zeros_like(NamedTensors placeholders);

}  // namespace tarn::nn
