#pragma once

#include "core/src/files/json.hpp"
#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// The module that a parsed model file describes. `type` is for a file that names none.
AnyModule build_model(const Json& file, std::string_view type);

/// Whether `key` is a setting of the file's own top layer. Users' layers and blocks may have any
/// key but the reserved ones, and there it means what they say.
bool root_takes(const Json& file, std::string_view type, const std::string& key);

}  // namespace tarn::nn
