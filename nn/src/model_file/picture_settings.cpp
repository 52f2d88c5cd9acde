// Resizing and cropping as torchvision does them, so that pretrained models see what they expect.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tarn/nn/model_file.hpp"

namespace tarn::nn {
namespace {

bool has_8_bits(const Tensor& picture) {
  return std::ranges::all_of(
      std::span(picture.data<float>(), picture.shape().elements()),
      [](float value) { return value == std::clamp(std::round(value * 255), 0.0F, 255.0F) / 255; });
}

/// Pillow keeps an 8-bit picture in 8 bits, with 22-bit weights. That rounding shows in logits.
double weighted_mean(const float* values, const std::vector<double>& weights, bool in_8_bits) {
  double sum = 0;
  for (const double weight : weights) {
    const double value = *values++;
    sum += weight * (in_8_bits ? std::floor(value * 255 + 0.5) : value);
  }
  return in_8_bits ? std::floor(sum + 0.5) / 255 : sum;
}

/// Resizes the last axis to `length` with an antialiased triangle filter, keeps `kept` cells in the
/// middle, and swaps the last two axes. Cells that are cropped are never computed.
Tensor resize_rows(const Tensor& picture, int64_t length, int64_t kept, bool in_8_bits) {
  const int64_t input = picture.shape()[3];
  const int64_t rows = picture.shape()[2];
  const int64_t channels = picture.shape()[1];
  const double scale = static_cast<double>(input) / static_cast<double>(length);
  const double radius = std::max(scale, 1.0);
  const double first_kept = std::nearbyint(static_cast<double>(length - kept) / 2);

  Tensor result({{1, channels, kept, rows}}, Device());
  const auto* from = picture.data<float>();
  auto* to = result.data<float>();
  for (int64_t cell = 0; cell < kept; ++cell) {
    const double centre = (first_kept + static_cast<double>(cell) + 0.5) * scale;
    const int64_t begin = std::max<int64_t>(0, std::llround(centre - radius));
    std::vector<double> weights;
    double total = 0;
    for (int64_t tap = begin; tap < std::min<int64_t>(input, std::llround(centre + radius));
         ++tap) {
      total += weights.emplace_back(
          std::max(0.0, 1 - std::abs(static_cast<double>(tap) + 0.5 - centre) / radius));
    }
    for (double& weight : weights)
      weight = in_8_bits ? std::round(weight / total * 0x1p22) * 0x1p-22 : weight / total;
    for (int64_t row = 0; row < channels * rows; ++row) {
      to[(row / rows * kept + cell) * rows + row % rows] =
          static_cast<float>(weighted_mean(from + row * input + begin, weights, in_8_bits));
    }
  }
  return result;
}

/// Sets each colour to `change(colour, alpha)`. The last channel is alpha.
void change_colours(const Tensor& picture, const auto& change) {
  const int64_t cells = picture.shape()[2] * picture.shape()[3];
  const int64_t colours = picture.shape().elements() - cells;
  auto* values = picture.data<float>();
  for (int64_t i = 0; i < colours; ++i) values[i] = change(values[i], values[colours + i % cells]);
}

Tensor resized(const Tensor& picture, const Shape& size, const Shape& kept) {
  const bool in_8_bits = has_8_bits(picture);
  const auto resize = [&](const Tensor& given) {
    return resize_rows(resize_rows(given, size[1], kept[1], in_8_bits), size[0], kept[0],
                       in_8_bits);
  };
  const Shape& shape = picture.shape();
  const bool has_alpha = shape[1] == 2 || shape[1] == 4;
  if (!has_alpha || size == Shape{shape[2], shape[3]}) return resize(picture);

  // Colours count by their alpha, so that those of transparent pixels do not bleed.
  const auto level = [](float value) { return std::round(value * 255); };
  const Tensor weighted = picture.clone();
  change_colours(weighted, [&](float colour, float alpha) {
    return in_8_bits ? level(colour * alpha) / 255 : colour * alpha;
  });
  Tensor result = resize(weighted);
  change_colours(result, [&](float colour, float alpha) {
    if (alpha == 0) return colour;
    return in_8_bits ? std::floor(255 * level(colour) / level(alpha)) / 255 : colour / alpha;
  });
  return result;
}

double for_channel(const std::vector<double>& values, int64_t channel, int64_t channels,
                   double otherwise) {
  if (values.size() > 1 && std::ssize(values) != channels) {
    throw InvalidArgument(fmt::format(
        "the picture has {} channels, but its mean or std has {} values", channels, values.size()));
  }
  return values.empty() ? otherwise : values[channel % values.size()];
}

}  // namespace

Tensor PictureSettings::apply(const Tensor& picture) const {
  const Shape& shape = picture.shape();
  if (shape.rank() != 4 || shape[0] != 1 || shape.elements() == 0) {
    throw InvalidArgument(
        fmt::format("a picture has the shape [1, C, H, W], not {}", to_string(shape)));
  }
  const auto is_size = [](const Shape& sides) { return sides.size() <= 2 && sides.elements() > 0; };
  if (!is_size(resize) || !is_size(crop) || std::ranges::count(std, 0.0) > 0)
    throw InvalidArgument(
        "resize and crop take one or two positive lengths, and std must not be 0");
  Shape size = resize.size() == 2 ? resize : Shape{shape[2], shape[3]};
  if (resize.size() == 1) {
    const int64_t shorter = std::min(shape[2], shape[3]);
    for (int64_t& side : size) side = checked_mul(side, resize[0]) / shorter;
  }
  const Shape kept = crop.empty() ? size : Shape{crop.front(), crop.back()};
  if (kept[0] > size[0] || kept[1] > size[1]) {
    throw InvalidArgument(
        fmt::format("cannot crop {} from a picture of {}; resize it to at least that",
                    to_string(kept), to_string(size)));
  }
  const Tensor dense = picture.to(Device()).to(DType::f32).to(MemoryFormat::channels_first);
  Tensor result = resize.empty() && crop.empty() ? dense.clone() : resized(dense, size, kept);

  const int64_t cells = kept.elements();
  for (int64_t channel = 0; channel < shape[1]; ++channel) {
    const double centre = for_channel(mean, channel, shape[1], 0);
    const double spread = for_channel(std, channel, shape[1], 1);
    for (float& value : std::span(result.data<float>() + channel * cells, cells))
      value = static_cast<float>((value - centre) / spread);
  }
  return result;
}

}  // namespace tarn::nn
