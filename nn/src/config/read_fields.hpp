#pragma once

#include "core/src/files/json.hpp"
#include "tarn/nn/config.hpp"

namespace tarn::nn {

using Keys = std::vector<std::string>;

/// What the top level of a file may have besides its layer's settings.
inline const Keys reserved_keys{"type", "name", "$schema", "input_shape", "picture", "blocks"};
/// Likewise, unless the layer or block has a setting of that name.
inline const Keys yielding_keys{"checkpoint", "training"};

inline constexpr std::string_view keras_advice =
    "; here the layers are AvgPool2d, MaxPool2d, GlobalAvgPool2d and so on, named by \"type\", "
    "\"pool_size\" is \"kernel_size\", and Keras's \"same\" average is \"padding\": \"Same\" with "
    "count_include_pad: false";

/// Also from 0 or 1.
bool read_bool(const Json& value);

/// Throws, offering the nearest, if `object` has a key that is not `known`.
void require_known_keys(const Json& object, const Keys& known);

/// Reads `object` into a default config's fields, and checks them. `others` are keys to pass over.
void read_fields(const Json& object, const Fields& fields, Keys others);

/// The file's or the caller's type name; if there are both, they must agree.
std::string type_name(const Json& written, std::string_view supplied);

}  // namespace tarn::nn
