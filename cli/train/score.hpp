#pragma once

#include "cli/train/data.hpp"
#include "cli/train/tally.hpp"

namespace tarn::cli {

/// The options that the command line sets, on top of the recipe's.
nn::TrainerOptions with_flags(nn::TrainerOptions given, const Options& options,
                              const TrainOptions& flags, const Ranks& ranks = {});

/// The model's figures on all of the data, outside training mode.
Tally scored(nn::Trainer& trainer, Data& data, const nn::LossConfig& loss, const Device& device);

}  // namespace tarn::cli
