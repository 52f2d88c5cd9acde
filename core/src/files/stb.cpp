#include "core/src/files/stb.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#include <stb_image.h>
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

namespace tarn::stb {

Tensor decode(std::string_view bytes, int channels) {
  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const int size = static_cast<int>(bytes.size());
  int width = 0;
  int height = 0;
  int stored_channels = 0;
  // Deflate packs at most 1032 bytes into one, and a pixel has at least a bit. JPEG packs less.
  if (stbi_info_from_memory(data, size, &width, &height, &stored_channels) != 0 &&
      int64_t{width} * height > int64_t{size} * 1032 * 8) {
    throw InvalidArgument(
        fmt::format("the file is truncated or damaged: {} bytes cannot hold {} by {} pixels", size,
                    width, height));
  }
  const std::unique_ptr<stbi_us, decltype(&stbi_image_free)> samples(
      stbi_load_16_from_memory(data, size, &width, &height, &stored_channels, channels),
      stbi_image_free);
  if (samples == nullptr) {
    const char* reason = stbi_failure_reason();
    throw InvalidArgument(fmt::format("it is not a whole PNG or JPEG picture ({})",
                                      reason != nullptr ? reason : "damaged"));
  }
  Tensor pixels({{height, width, channels != 0 ? channels : stored_channels}}, Device());
  std::transform(samples.get(), samples.get() + pixels.shape().elements(), pixels.data<float>(),
                 [](stbi_us sample) { return static_cast<float>(sample) / 65535; });
  return pixels;
}

std::string encode(const Tensor& pixels, bool as_jpeg) {
  const Shape& shape = pixels.shape();
  const int64_t longest_side = as_jpeg ? 65535 : 1 << 24;
  if (std::max(shape[0], shape[1]) > longest_side ||
      shape.elements() > std::numeric_limits<int>::max() / 4) {
    throw InvalidArgument(fmt::format("{} by {} pixels are too many for this format; write .npy",
                                      shape[1], shape[0]));
  }
  std::string bytes;
  const auto append = [](void* to, void* data, int size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
  };
  const int height = static_cast<int>(shape[0]);
  const int width = static_cast<int>(shape[1]);
  const int channels = static_cast<int>(shape[2]);
  const int done =
      as_jpeg
          ? stbi_write_jpg_to_func(append, &bytes, width, height, channels, pixels.raw_data(), 95)
          : stbi_write_png_to_func(append, &bytes, width, height, channels, pixels.raw_data(), 0);
  if (done == 0) throw OutOfMemory("out of host memory while encoding a picture");
  return bytes;
}

}  // namespace tarn::stb
