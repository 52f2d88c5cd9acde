#pragma once

// A checkpoint is a safetensors file. The weights have their own paths, the trainer's other tensors
// have a prefix, and the rest is JSON in the metadata.

#include "core/src/files/safetensors.hpp"

namespace tarn::nn {

/// How far training has come.
struct TrainingCounts {
  int64_t steps = 0;
  /// The place in the schedule.
  int64_t updates = 0;
  /// What has accumulated since the last update.
  int64_t summed_steps = 0;
  int64_t summed_samples = 0;
};

struct CheckpointFile {
  NamedTensors weights{};
  NamedTensors state{};
  TrainingCounts counts{};
  /// What a run that resumes must agree with.
  Metadata settings{};
  /// The kernels that tuning chose.
  Metadata choices{};
  Metadata notes{};

  static CheckpointFile load(const std::filesystem::path& path);
  /// Without the tensors.
  static CheckpointFile peek(const std::filesystem::path& path);
  void save(const std::filesystem::path& path) const;
};

bool is_checkpoint(const Metadata& metadata);
/// Leaves only the weights, if the file is a checkpoint.
NamedTensors take_training_state(StoredTensors& stored);

}  // namespace tarn::nn
