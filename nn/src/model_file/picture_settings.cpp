// Resizing and cropping as torchvision does them, so that pretrained models see what they expect.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "nn/src/model_file/pictures.hpp"

namespace tarn::nn {
namespace {

/// Pillow's own limit.
constexpr int64_t longest_side = (int64_t{1} << 31) - 1;

/// In 8 bits if that loses nothing, since Pillow would resize it so.
Tensor as_pixels(const Tensor& picture) {
  Tensor values = picture.to(Device()).to(DType::f32);
  std::vector<float> levels = values.to_vector();
  for (float& level : levels) {
    const float value = std::exchange(level, std::clamp(std::round(level * 255), 0.0F, 255.0F));
    if (value != level / 255) return values;
  }
  return Tensor::borrow(levels.data(), {values.shape()}).to(DType::u8);
}

Cut centre(int64_t length, int64_t kept, PictureSettings::CropRounding rounding) {
  const int64_t margin = (length - kept) / 2;
  const bool rounds_up =
      rounding == PictureSettings::CropRounding::even && (length - kept) % 4 == 3;
  return {length, margin + (rounds_up ? 1 : 0), kept};
}

Shape resized_size(const Shape& pixels, const PictureSettings& settings) {
  const Shape& resize = settings.resize;
  Shape size = resize.size() == 2 ? resize : Shape{pixels[2], pixels[3]};
  if (resize.size() == 1) {
    const int64_t shorter = std::min(pixels[2], pixels[3]);
    for (int64_t& side : size) side = checked_mul(side, resize[0]) / shorter;
  }
  if (std::ranges::max(size) > longest_side)
    throw InvalidArgument(fmt::format("a picture of {} is too large", to_string(size)));
  return size;
}

}  // namespace

void check(const PictureSettings& settings) {
  for (const auto& [key, sides] : {std::pair("resize", settings.resize), {"crop", settings.crop}}) {
    if (sides.size() > 2 || std::ranges::any_of(sides, [](int64_t side) { return side < 1; }))
      throw InvalidArgument(fmt::format(
          "{}: {} is not one positive length, or a height and a width", key, to_string(sides)));
  }
  if (std::ranges::any_of(settings.std, [](double value) { return !(value > 0); }))
    throw InvalidArgument("std: it must be positive");
}

Tensor PictureSettings::apply(const Tensor& picture) const {
  const Shape& shape = picture.shape();
  if (shape.rank() != 4 || shape[0] != 1 || shape.elements() == 0) {
    throw InvalidArgument(
        fmt::format("a picture has the shape [1, C, H, W], not {}", to_string(shape)));
  }
  return prepare(as_pixels(picture), *this);
}

Framing centred(const Shape& pixels, const PictureSettings& settings, int64_t padding) {
  const Shape size = resized_size(pixels, settings);
  const Shape& crop = settings.crop;
  const Shape kept = crop.empty() ? size : Shape{crop.front(), crop.back()};
  if (kept[0] > size[0] + 2 * padding || kept[1] > size[1] + 2 * padding) {
    throw InvalidArgument(
        fmt::format("cannot crop {} from a picture of {}; resize it to at least that",
                    to_string(kept), to_string(size)));
  }
  return {{{0, pixels[2]}, centre(size[0], kept[0], settings.crop_rounding)},
          {{0, pixels[3]}, centre(size[1], kept[1], settings.crop_rounding)}};
}

Tensor prepare(const Tensor& pixels, const PictureSettings& settings) {
  check(settings);
  return framed(pixels, centred(pixels.shape(), settings), settings);
}

}  // namespace tarn::nn
