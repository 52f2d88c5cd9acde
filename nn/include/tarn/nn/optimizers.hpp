#pragma once

// Optimisers with PyTorch's fields, defaults and formulas.

#include "tarn/nn/module.hpp"
#include "tarn/nn/schedules.hpp"

namespace tarn::nn {

struct SGDConfig {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;

  static std::string type() { return "SGD"; }
  Fields fields();
  TARN_SETTINGS(SGDConfig)
};

/// Its weight decay is added to the gradient.
struct AdamConfig {
  double lr = 1e-3;
  std::vector<double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;

  static std::string type() { return "Adam"; }
  Fields fields();
  TARN_SETTINGS(AdamConfig)
};

/// Its weight decay shrinks the weights themselves.
struct AdamWConfig {
  double lr = 1e-3;
  std::vector<double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;

  static std::string type() { return "AdamW"; }
  Fields fields();
  TARN_SETTINGS(AdamWConfig)
};

using OptimizerConfig = std::variant<AdamWConfig, AdamConfig, SGDConfig>;

/// Settings for some of a model's parameters. Each one that is set overrides earlier groups'.
struct ParameterGroup {
  /// The path of a parameter or of a layer, in which `*` stands for any text.
  std::string match = "*";
  /// "all", "norms", "biases" or "norms_and_biases".
  std::string only = "all";
  /// In a Trainer, a norm whose running statistics are frozen uses them, as outside training.
  std::optional<bool> frozen{};
  std::optional<double> lr_factor{};
  std::optional<double> weight_decay{};

  static std::string type() { return "ParameterGroup"; }
  Fields fields();
  TARN_SETTINGS(ParameterGroup)
};

/// What any optimiser can be combined with.
struct UpdateOptions {
  ScheduleConfig schedule{};
  /// The length of the run, which the cosine and one-cycle schedules need.
  int64_t epochs = 0;
  int64_t updates_per_epoch = 1;
  /// Scales the gradients down whenever their norm, taken all together, is larger.
  std::optional<double> clip_norm{};
  std::vector<ParameterGroup> groups{};
};

/// A loss or a gradient was not finite. The step that met it has changed nothing.
class Diverged : public Error {
 public:
  using Error::Error;
};

/// Updates a model from gradients that you have worked out, in a loop of your own. A Trainer does
/// the whole step instead, and is faster.
class Optimizer {
 public:
  Optimizer(ChangingModel model, const OptimizerConfig& config, const UpdateOptions& options = {});
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  ~Optimizer();

  /// It needs a gradient for each learned parameter that is not frozen.
  void step(const NamedTensors& gradients);
  /// That of the next step.
  double learning_rate() const;

  /// A copy of its moments and its place in the schedule, to save and to resume from.
  NamedTensors state() const;
  void set_state(const NamedTensors& state);

 private:
  struct Parts;
  Parts& parts() const;

  std::unique_ptr<Parts> parts_;
};

}  // namespace tarn::nn
