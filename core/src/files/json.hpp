#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "tarn/shape.hpp"

namespace tarn {

using Json = nlohmann::json;

inline constexpr int64_t most_json_bytes = int64_t{16} << 20;

/// Allows comments and a byte-order mark. Refuses repeated keys and runaway nesting.
Json parse_json(std::string_view text);

/// A value as it reads in a message.
std::string shown(const Json& value);

/// `3` or `3.0`.
int64_t whole_number(const Json& value);

/// A list of whole numbers, none negative.
Shape read_shape(const Json& value);

}  // namespace tarn
