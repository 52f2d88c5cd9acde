#pragma once

// How the learning rate changes from update to update. The optimiser's `lr` is its highest value.
// A warm-up of W steps starts at lr / W, and rises in equal steps.

#include "tarn/nn/config.hpp"

namespace tarn::nn {

struct ConstantLRConfig {
  int64_t warmup_steps = 0;

  static std::string type() { return "Constant"; }
  Fields fields();
  TARN_SETTINGS(ConstantLRConfig)
};

/// After the warm-up, half a cosine down to `eta_min` at the end of the run.
struct CosineLRConfig {
  int64_t warmup_steps = 0;
  double eta_min = 0;

  static std::string type() { return "Cosine"; }
  Fields fields();
  TARN_SETTINGS(CosineLRConfig)
};

/// Multiplies the rate by `gamma` every `step_size` epochs.
struct StepLRConfig {
  int64_t step_size = 0;
  double gamma = 0.1;
  int64_t warmup_steps = 0;

  static std::string type() { return "Step"; }
  Fields fields();
  TARN_SETTINGS(StepLRConfig)
};

/// PyTorch's OneCycleLR: up and down again on cosines, while the momentum goes down and up.
struct OneCycleLRConfig {
  double pct_start = 0.3;
  double div_factor = 25;
  double final_div_factor = 1e4;
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;

  static std::string type() { return "OneCycle"; }
  Fields fields();
  TARN_SETTINGS(OneCycleLRConfig)
};

using ScheduleConfig =
    std::variant<ConstantLRConfig, CosineLRConfig, StepLRConfig, OneCycleLRConfig>;

}  // namespace tarn::nn
