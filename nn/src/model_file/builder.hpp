#pragma once

#include "core/src/files/json.hpp"
#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// The module that a parsed model file describes. `type` is for a file that names none.
AnyModule build_model(const Json& file, std::string_view type);

}  // namespace tarn::nn
