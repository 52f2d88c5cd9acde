#pragma once

// The calls into stb. It is compiled privately, so that it cannot clash with a user's own copy.

#include <cstdint>
#include <string>

#include "tarn/tensor.hpp"

namespace tarn::stb {

/// f32 `[H, W, C]` in 0..1. With `channels` 0, C is the file's own.
Tensor decode(std::string_view bytes, int channels);

/// From u8 `[H, W, C]` on the host.
std::string encode(const Tensor& pixels, bool as_jpeg);

}  // namespace tarn::stb
