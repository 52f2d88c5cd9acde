#pragma once

// The calls into libjpeg-turbo, libpng and libwebp. They give the pixels that Pillow gives.

#include <string>

#include "tarn/tensor.hpp"

namespace tarn::codecs {

struct Decoded {
  /// `[H, W, C]` as stored: u8, or f32 in 0..1 for 16-bit grey.
  Tensor pixels{};
  std::string exif{};
  std::string xmp{};
};

Decoded decode_jpeg(std::string_view file);
Decoded decode_png(std::string_view file);
Decoded decode_webp(std::string_view file);

/// From u8 `[H, W, C]` on the host.
std::string encode_jpeg(const Tensor& pixels);
std::string encode_png(const Tensor& pixels);

/// How the camera was held: 1 to 8, where 1 is upright.
int orientation(const Decoded& picture);

[[noreturn]] void throw_damaged(std::string_view format, std::string_view cause);

/// Refuses a header that claims more than the file can hold, before memory is taken for that.
void require_room(std::string_view file, int64_t width, int64_t height);

}  // namespace tarn::codecs
