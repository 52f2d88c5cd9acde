#pragma once

#include "tarn/files.hpp"
#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// By path, as in PyTorch's `state_dict`.
NamedTensors weights(const Module& model);

/// Each tensor takes the type and device that the model has for it: f32 on "cpu" unless `to` was
/// called. One error lists all missing, unexpected and misshapen tensors, and then nothing changes.
/// A tensor that needs no conversion is shared, not copied.
void set_weights(Module& model, const NamedTensors& tensors);

/// Safetensors files.
void load_weights(Module& model, const std::filesystem::path& path);
void save_weights(const Module& model, const std::filesystem::path& path);

/// Random weights, which depend only on the seed and the model's structure.
void randomize_weights(Module& model, std::uint64_t seed);

}  // namespace tarn::nn
