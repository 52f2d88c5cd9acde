#pragma once

#include "cli/train/data.hpp"

namespace tarn::cli {

/// What the model takes and gives for the largest of the ranks' shares.
struct DryRun {
  std::vector<DType> inputs;
  std::vector<TensorType> outputs;
};

/// Traces the model for a batch of so many samples like the first, without running it. Throws if
/// it, or the loss if that is included, would refuse any rank's share.
DryRun dry_run(const nn::Dataset& samples, int64_t batch, const DataUse& use, bool with_loss);

}  // namespace tarn::cli
