#pragma once

// Brings the paths of a checkpoint to those of a model.

#include "core/src/files/safetensors.hpp"
#include "tarn/nn/weights.hpp"

namespace tarn::nn {

/// Throws unless `rename` can be applied.
void check(const Rename& rename);

/// The stored tensors, renamed, and without whatever prefix a wrapper put on their paths.
NamedTensors fitted(const StoredTensors& stored, const std::vector<Rename>& renames,
                    const NamedTensors& wanted);

/// A file's tensors, fitted to the model in that way. They are not checked yet.
NamedTensors read_weights(const Module& model, const std::filesystem::path& path,
                          const std::vector<Rename>& renames);

}  // namespace tarn::nn
