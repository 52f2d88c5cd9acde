// Pillow keeps an 8-bit picture in 8 bits between its two passes, with weights of 22 bits. That
// rounding shows in a pretrained model's logits, so it is the same here.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "nn/src/model_file/pictures.hpp"

namespace tarn::nn {
namespace {

using Interpolation = PictureSettings::Interpolation;

constexpr int weight_bits = 22;

/// The type of weights, and of sums of their products.
template <class Sample>
using Sum = std::conditional_t<std::is_same_v<Sample, float>, double, std::int32_t>;

/// What each output cell of one axis reads.
template <class Sample>
struct Filter {
  struct Taps {
    int64_t first;
    int64_t count;
    /// Of the first of their weights.
    std::size_t offset;
  };

  /// The weights are scaled to add up to 1.
  void add(int64_t first, std::span<const double> given) {
    cells.push_back({first, std::ssize(given), weights.size()});
    const double total = std::accumulate(given.begin(), given.end(), 0.0);
    for (const double weight : given) {
      if constexpr (std::is_same_v<Sample, float>)
        weights.push_back(weight / total);
      else
        weights.push_back(
            static_cast<std::int32_t>(std::lround(weight / total * (1 << weight_bits))));
    }
  }

  std::vector<Taps> cells;
  std::vector<Sum<Sample>> weights;
};

double triangle(double x) { return std::max(0.0, 1 - x); }

/// Keys's cubic, with a = -0.5.
double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/// The filter widens when it shrinks a picture, which is antialiasing.
template <class Sample>
Filter<Sample> smooth_filter(int64_t input, const Cut& cut, bool is_cubic) {
  const double scale = static_cast<double>(input) / static_cast<double>(cut.length);
  const double width = std::max(scale, 1.0);
  const double radius = (is_cubic ? 2 : 1) * width;
  const auto edge = [&](double at) { return std::clamp<int64_t>(std::llround(at), 0, input); };
  Filter<Sample> filter;
  std::vector<double> weights;
  for (int64_t cell = cut.first; cell < cut.first + cut.kept; ++cell) {
    const double centre = (static_cast<double>(cell) + 0.5) * scale;
    const int64_t first = edge(centre - radius);
    weights.resize(edge(centre + radius) - first);
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      const double distance = std::abs(static_cast<double>(first + i) - centre + 0.5) * (1 / width);
      weights[i] = is_cubic ? cubic(distance) : triangle(distance);
    }
    filter.add(first, weights);
  }
  return filter;
}

/// Pillow adds up its steps, and their rounding decides which cell a tie goes to.
template <class Sample>
Filter<Sample> nearest_filter(int64_t input, const Cut& cut) {
  const double step = static_cast<double>(input) / static_cast<double>(cut.length);
  Filter<Sample> filter;
  double position = step / 2;
  for (int64_t cell = 0; cell < cut.first + cut.kept; ++cell, position += step) {
    if (cell >= cut.first)
      filter.add(std::min(static_cast<int64_t>(position), input - 1), std::array{1.0});
  }
  return filter;
}

float rounded(double sum) { return static_cast<float>(sum); }
std::uint8_t rounded(std::int32_t sum) {
  return std::clamp((sum + (1 << (weight_bits - 1))) >> weight_bits, 0, 255);
}

/// Resamples that many channels of one row, into a row of pixels with `depth` channels.
template <int Channels, class Sample>
void resample_row(const Sample* from, const Shape& strides, const Filter<Sample>& filter,
                  Sample* __restrict to, int64_t depth) {
  const int64_t to_channel = strides[1];
  const int64_t to_column = strides[3];
  for (const auto& [first, count, offset] : filter.cells) {
    std::array<Sum<Sample>, Channels> sums{};
    for (int64_t tap = 0; tap < count; ++tap) {
      for (int channel = 0; channel < Channels; ++channel)
        sums[channel] +=
            filter.weights[offset + tap] * from[(first + tap) * to_column + channel * to_channel];
    }
    for (int channel = 0; channel < Channels; ++channel) to[channel] = rounded(sums[channel]);
    to += depth;
  }
}

/// One output row, from dense rows of that length.
template <class Sample>
void blend_rows(const Sample* from, int64_t length, std::span<const Sum<Sample>> weights,
                Sample* __restrict to) {
  constexpr int64_t strip = 256;
  for (int64_t start = 0; start < length; start += strip) {
    const int64_t count = std::min(strip, length - start);
    std::array<Sum<Sample>, strip> sums{};
    const Sample* row = from + start;
    for (std::size_t tap = 0; tap < weights.size(); ++tap) {
      for (int64_t i = 0; i < count; ++i) sums[i] += weights[tap] * row[tap * length + i];
    }
    for (int64_t i = 0; i < count; ++i) to[start + i] = rounded(sums[i]);
  }
}

template <class Sample>
Tensor resampled(const Tensor& pixels, const Filter<Sample>& rows, const Filter<Sample>& columns) {
  const Shape& strides = pixels.strides();
  const int64_t channels = pixels.shape()[1];
  const int64_t length = std::ssize(columns.cells) * channels;
  const int64_t top = rows.cells.front().first;
  const int64_t height = rows.cells.back().first + rows.cells.back().count - top;
  const Tensor between({{height, length}, pixels.dtype()}, Device());
  Tensor result({{1, channels, std::ssize(rows.cells), std::ssize(columns.cells)},
                 pixels.dtype(),
                 MemoryFormat::channels_last},
                Device());
  const auto* from = pixels.data<const Sample>() + top * strides[2];
  auto* narrow = between.data<Sample>();
  auto* to = result.data<Sample>();
#pragma omp parallel if (pixels.shape().elements() > 65536)
  {
#pragma omp for
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t channel = 0; channel < channels; channel += channels == 3 ? 3 : 1) {
        (channels == 3 ? resample_row<3, Sample>
                       : resample_row<1, Sample>)(from + row * strides[2] + channel * strides[1],
                                                  strides, columns, narrow + row * length + channel,
                                                  channels);
      }
    }
#pragma omp for
    for (int64_t row = 0; row < std::ssize(rows.cells); ++row) {
      const auto& taps = rows.cells[row];
      blend_rows<Sample>(narrow + (taps.first - top) * length, length,
                         std::span(rows.weights).subspan(taps.offset, taps.count),
                         to + row * length);
    }
  }
  return result;
}

/// Replaces each colour of dense channels-last pixels by a function of it and of its alpha.
template <class Sample>
void with_alpha(const Tensor& pixels, auto change) {
  const int64_t channels = pixels.shape()[1];
  const std::span values(pixels.data<Sample>(), pixels.shape().elements());
  for (std::size_t i = 0; i < values.size(); i += channels) {
    for (Sample& colour : values.subspan(i, channels - 1))
      colour = static_cast<Sample>(change(colour, values[i + channels - 1]));
  }
}

template <class Sample>
Tensor resample_as(Tensor pixels, Cut rows, Cut columns, Interpolation interpolation,
                   bool has_alpha) {
  constexpr bool is_real = std::is_same_v<Sample, float>;
  // Pillow shrinks a very tall picture along its height first.
  const bool is_tall =
      pixels.shape()[2] > 100 * pixels.shape()[3] && rows.length < pixels.shape()[2];
  if (is_tall) {
    pixels = pixels.permute({0, 1, 3, 2});
    std::swap(rows, columns);
  }
  // Each colour counts by its alpha, so that those of transparent pixels do not bleed.
  const bool weighs_by_alpha = has_alpha && interpolation != Interpolation::nearest;
  if (weighs_by_alpha) {
    const Tensor copy({pixels.shape(), pixels.dtype(), MemoryFormat::channels_last}, Device());
    copy.copy_from(std::exchange(pixels, copy));
    with_alpha<Sample>(pixels, [](Sample colour, Sample alpha) {
      return is_real ? colour * alpha : (colour * alpha + 127) / 255;
    });
  }
  const auto filter = [&](int64_t input, const Cut& cut) {
    return interpolation == Interpolation::nearest
               ? nearest_filter<Sample>(input, cut)
               : smooth_filter<Sample>(input, cut, interpolation == Interpolation::bicubic);
  };
  pixels = resampled(pixels, filter(pixels.shape()[2], rows), filter(pixels.shape()[3], columns));
  if (weighs_by_alpha) {
    with_alpha<Sample>(pixels, [](double colour, double alpha) {
      return alpha == 0 ? colour : is_real ? colour / alpha : std::min(255 * colour / alpha, 255.0);
    });
  }
  return is_tall ? pixels.permute({0, 1, 3, 2}) : pixels;
}

}  // namespace

Tensor resample(const Tensor& pixels, const Cut& rows, const Cut& columns,
                Interpolation interpolation, bool has_alpha) {
  if (rows.length == pixels.shape()[2] && columns.length == pixels.shape()[3]) {
    return pixels.slice(2, rows.first, rows.first + rows.kept)
        .slice(3, columns.first, columns.first + columns.kept);
  }
  const auto as_its_type =
      pixels.dtype() == DType::u8 ? resample_as<std::uint8_t> : resample_as<float>;
  return as_its_type(pixels, rows, columns, interpolation, has_alpha);
}

}  // namespace tarn::nn
