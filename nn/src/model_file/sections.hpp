#pragma once

// The objects at the top of a model file that are not about its layers.

#include "core/src/files/json.hpp"
#include "tarn/nn/model_file.hpp"

namespace tarn::nn {

PictureSettings read_picture(const Json& object);
Checkpoint read_checkpoint(const Json& object);

/// What goes between the braces; empty if there is nothing to say.
std::string json_members(const PictureSettings& picture);
std::string json_members(const Checkpoint& checkpoint);

}  // namespace tarn::nn
