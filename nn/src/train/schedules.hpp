#pragma once

#include "tarn/nn/optimizers.hpp"

namespace tarn::nn {

/// What a schedule sets for one update.
struct Rates {
  double lr;
  /// For Adam, the first beta.
  double momentum;
};

/// `own` are the optimiser's. Past the end of the run, the rates stay at their last values.
Rates rates_at(int64_t update, const Rates& own, const UpdateOptions& options);

/// Whether its rates depend on how many epochs the run has.
bool needs_length(const ScheduleConfig& schedule);
bool cycles_momentum(const ScheduleConfig& schedule);

}  // namespace tarn::nn
