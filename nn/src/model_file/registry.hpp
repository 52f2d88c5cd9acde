#pragma once

#include "tarn/nn/model_file.hpp"

namespace tarn::nn {

using detail::LayerType;

/// Ours, then the user's. Containers are not among them.
std::vector<LayerType> layer_types();

inline const std::vector<std::string> container_types{"Sequential", "Residual", "Concat"};

}  // namespace tarn::nn
