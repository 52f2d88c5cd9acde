// Resizes, and then pads, flips, converts and normalises in one pass.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "nn/src/model_file/pictures.hpp"

namespace tarn::nn {
namespace {

/// The part of the cut that is not padding.
Cut visible(const Cut& cut) {
  const int64_t first = std::clamp<int64_t>(cut.first, 0, cut.length);
  return {cut.length, first, std::clamp(cut.first + cut.kept, first, cut.length) - first};
}

/// Where the first visible cell goes.
int64_t start_of(const Framing::Axis& axis) {
  const int64_t margin = visible(axis.cut).first - axis.cut.first;
  return axis.is_flipped ? axis.cut.kept - 1 - margin : margin;
}

/// Undefined if only padding is in the frame.
Tensor visible_part(const Tensor& pixels, const Framing& framing,
                    PictureSettings::Interpolation interpolation, bool has_alpha) {
  const auto& [rows, columns] = framing;
  if (visible(rows.cut).kept == 0 || visible(columns.cut).kept == 0) return {};
  const Tensor source = pixels.slice(2, rows.source.begin, rows.source.end)
                            .slice(3, columns.source.begin, columns.source.end);
  return resample(source, visible(rows.cut), visible(columns.cut), interpolation, has_alpha);
}

/// Fills one channel of the result from the visible part.
template <class Sample>
void place(const Tensor& part, int64_t channel, const Framing& framing, float padding,
           const Tensor& result, const auto& convert) {
  const int64_t width = framing.columns.cut.kept;
  const int64_t cells = framing.rows.cut.kept * width;
  float* plane = result.data<float>() + channel * cells;
  if (!part.defined() || part.shape() != result.shape()) std::fill_n(plane, cells, padding);
  if (!part.defined()) return;

  const Shape& strides = part.strides();
  const int64_t count = part.shape()[3];
  const int64_t step = strides[3];
  const int64_t down = framing.rows.is_flipped ? -width : width;
  const int64_t across = framing.columns.is_flipped ? -1 : 1;
  const Sample* first = part.data<const Sample>() + channel * strides[1];
  float* corner = plane + start_of(framing.rows) * width + start_of(framing.columns);
  for (int64_t row = 0; row < part.shape()[2]; ++row) {
    const Sample* from = first + row * strides[2];
    float* to = corner + row * down;
    for (int64_t i = 0; i < count; ++i) to[i * across] = convert(from[i * step]);
  }
}

Tensor frame_for(const Tensor& pixels, const Framing& framing) {
  return {{{1, pixels.shape()[1], framing.rows.cut.kept, framing.columns.cut.kept}}, Device()};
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

Tensor framed(const Tensor& pixels, const Framing& framing, const PictureSettings& settings) {
  const int64_t channels = pixels.shape()[1];
  const Tensor part =
      visible_part(pixels, framing, settings.interpolation, channels == 2 || channels == 4);
  Tensor result = frame_for(pixels, framing);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const double middle = for_channel(settings.mean, channel, channels, 0);
    const double spread = for_channel(settings.std, channel, channels, 1);
    const auto normalized = [&](float value) {
      return static_cast<float>((value - middle) / spread);
    };
    if (pixels.dtype() != DType::u8) {
      place<float>(part, channel, framing, normalized(0), result, normalized);
      continue;
    }
    std::array<float, 256> levels{};
    for (int level = 0; level < 256; ++level)
      levels[level] = normalized(static_cast<float>(level) / 255);
    place<std::uint8_t>(part, channel, framing, levels[0], result,
                        [&](std::uint8_t level) { return levels[level]; });
  }
  return result;
}

Tensor framed_values(const Tensor& values, const Framing& framing,
                     PictureSettings::Interpolation interpolation, float padding) {
  const Tensor part = visible_part(values, framing, interpolation, false);
  Tensor result = frame_for(values, framing);
  for (int64_t channel = 0; channel < values.shape()[1]; ++channel)
    place<float>(part, channel, framing, padding, result, std::identity());
  return result;
}

}  // namespace tarn::nn
