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

/// A model, and the size of the type that its caller knows it by.
struct WholeModel {
  template <std::derived_from<Module> M>
  WholeModel(const M& whole) : model(whole), bytes(sizeof whole) {}

  const Module& model;
  std::size_t bytes;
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
void save_weights(WholeModel model, const std::filesystem::path& path);

/// Random weights, which depend only on the seed and the model's structure.
void randomize_weights(Module& model, std::uint64_t seed);

}  // namespace tarn::nn
