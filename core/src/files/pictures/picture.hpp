#pragma once

// Pixels are a view `[1, C, H, W]` on the host: u8, where white is 255, or else f32 in 0..1. A
// large photograph stays in 8 bits until it has been made small.

#include <filesystem>

#include "tarn/tensor.hpp"

namespace tarn {

/// Upright, with the file's own channels.
Tensor read_pixels(const std::filesystem::path& path);

/// Grey or RGB, each with alpha if `channels` is even, converted as Pillow converts them.
Tensor with_channels(const Tensor& pixels, int64_t channels);

/// A dense copy in f32, in 0..1.
Tensor in_unit_range(const Tensor& pixels);

}  // namespace tarn
