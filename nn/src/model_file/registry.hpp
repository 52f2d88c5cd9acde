#pragma once

#include "tarn/nn/model_file.hpp"

namespace tarn::nn {

struct LayerType {
  std::string name;
  detail::LayerMaker make;
};

/// Ours, then the user's. Containers are not among them.
std::vector<LayerType> layer_types();

inline const std::vector<std::string> container_types{"Sequential", "Residual", "Concat"};

}  // namespace tarn::nn
