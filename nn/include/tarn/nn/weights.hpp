#pragma once

#include "tarn/files.hpp"
#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// Changes the paths of a checkpoint. `from` is a run of whole names anywhere in a path, such as
/// "stages.*.conv". A `*` stands for any text within one name, and those of `to` repeat that text,
/// in order. An empty `to` removes the run.
struct Rename {
  std::string from;
  std::string to;
};

/// By path, as in PyTorch's `state_dict`. A layer with parameters that is a plain C++ member, and
/// would be left out, is an error.
NamedTensors weights(WholeModel model);

/// Each tensor takes the type and device that the model has for it: f32 on "cpu" unless `to` was
/// called. One error reports the missing, unexpected and misshapen tensors, and then nothing
/// changes. A tensor that needs no conversion is shared, not copied.
void set_weights(Module& model, const NamedTensors& tensors);

/// From a safetensors file, or the index of a sharded one. Each rename changes the result of those
/// before it. docs/model-files.md lists what is passed over.
void load_weights(Module& model, const std::filesystem::path& path,
                  const std::vector<Rename>& renames = {});
/// Likewise, but a last layer may have another number of outputs than the file's. It then starts as
/// `initialize_weights` would leave it, and the paths of its parameters are returned.
std::vector<std::string> load_for_fine_tuning(Module& model, const std::filesystem::path& path,
                                              std::uint64_t seed,
                                              const std::vector<Rename>& renames = {});
std::vector<std::string> set_for_fine_tuning(Module& model, NamedTensors tensors,
                                             std::uint64_t seed);
void save_weights(WholeModel model, const std::filesystem::path& path);

/// Weights to start training from, with PyTorch's distributions.
void initialize_weights(Module& model, std::uint64_t seed);
/// Weights to test with: they keep a signal alive through a deep network, and no norm is the
/// identity. Like the others, they depend only on the seed and the model's structure.
void randomize_weights(Module& model, std::uint64_t seed);

/// Makes the running statistics of `training` the model's own.
void keep_statistics(Module& model, const Training& training);

}  // namespace tarn::nn
