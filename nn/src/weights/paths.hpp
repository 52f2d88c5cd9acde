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

}  // namespace tarn::nn
