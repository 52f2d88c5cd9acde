// Pillow keeps an 8-bit picture in 8 bits between its two passes, with weights of 22 bits. That
// rounding shows in a pretrained model's logits, so it is the same here.

#include <algorithm>
#include <cmath>
#include <span>

#include "nn/src/model_file/pictures.hpp"

namespace tarn::nn {
namespace {

using Interpolation = PictureSettings::Interpolation;

constexpr double weight_unit = 0x1p22;

/// What one output cell reads.
struct Taps {
  int64_t first;
  std::vector<double> weights;
};

double triangle(double x) { return std::max(0.0, 1 - x); }

/// Keys's cubic, with a = -0.5.
double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/// The filter widens when it shrinks a picture, which is antialiasing.
std::vector<Taps> filter_taps(int64_t input, const Cut& cut, bool is_cubic, bool in_8_bits) {
  const double scale = static_cast<double>(input) / static_cast<double>(cut.length);
  const double width = std::max(scale, 1.0);
  const double radius = (is_cubic ? 2 : 1) * width;
  std::vector<Taps> all;
  for (int64_t cell = cut.first; cell < cut.first + cut.kept; ++cell) {
    const double centre = (static_cast<double>(cell) + 0.5) * scale;
    const auto edge = [&](double at) { return std::clamp<int64_t>(std::llround(at), 0, input); };
    Taps taps{edge(centre - radius), {}};
    double total = 0;
    for (int64_t tap = taps.first; tap < edge(centre + radius); ++tap) {
      const double distance = std::abs(static_cast<double>(tap) - centre + 0.5) * (1 / width);
      total += taps.weights.emplace_back(is_cubic ? cubic(distance) : triangle(distance));
    }
    for (double& weight : taps.weights)
      weight = in_8_bits ? std::round(weight / total * weight_unit) / weight_unit : weight / total;
    all.push_back(std::move(taps));
  }
  return all;
}

/// Pillow adds up its steps, and their rounding decides which cell a tie goes to.
std::vector<Taps> nearest_taps(int64_t input, const Cut& cut) {
  const double step = static_cast<double>(input) / static_cast<double>(cut.length);
  std::vector<Taps> all;
  double position = step / 2;
  for (int64_t cell = 0; cell < cut.first + cut.kept; ++cell, position += step) {
    if (cell >= cut.first)
      all.push_back({std::min(static_cast<int64_t>(position), input - 1), {1}});
  }
  return all;
}

template <class Sample>
constexpr double white = std::is_same_v<Sample, float> ? 1 : 255;

template <class Sample>
Sample rounded(double value) {
  return std::is_same_v<Sample, float> ? value : std::clamp(std::floor(value + 0.5), 0.0, 255.0);
}

/// Resamples the last axis, and swaps it with the one before. With `weighs_by_alpha`, each colour
/// counts by the last channel, so that those of transparent pixels do not bleed.
template <class Sample>
Tensor resample_rows(const Tensor& pixels, const std::vector<Taps>& all, bool weighs_by_alpha) {
  const int64_t channels = pixels.shape()[1];
  const int64_t rows = pixels.shape()[2];
  const Shape& strides = pixels.strides();
  Tensor result({{1, channels, std::ssize(all), rows}, pixels.dtype()}, Device());
  const auto* from = pixels.data<const Sample>();
  auto* to = result.data<Sample>();
#pragma omp parallel for if (pixels.shape().elements() > 65536)
  for (int64_t line = 0; line < rows * channels; ++line) {
    const int64_t row = line / channels;
    const int64_t channel = line % channels;
    const int64_t to_alpha = weighs_by_alpha ? (channels - 1 - channel) * strides[1] : 0;
    for (int64_t cell = 0; cell < std::ssize(all); ++cell) {
      int64_t at = channel * strides[1] + row * strides[2] + all[cell].first * strides[3];
      double sum = 0;
      for (const double weight : all[cell].weights) {
        sum += weight * (to_alpha == 0
                             ? from[at]
                             : rounded<Sample>(from[at] * from[at + to_alpha] / white<Sample>));
        at += strides[3];
      }
      to[(channel * std::ssize(all) + cell) * rows + row] = rounded<Sample>(sum);
    }
  }
  return result;
}

template <class Sample>
void divide_by_alpha(const Tensor& dense) {
  const int64_t cells = dense.shape()[2] * dense.shape()[3];
  const int64_t colours = dense.shape().elements() - cells;
  auto* values = dense.data<Sample>();
  for (int64_t i = 0; i < colours; ++i) {
    const Sample alpha = values[colours + i % cells];
    if (alpha == 0) continue;
    const double colour = white<Sample> * values[i] / alpha;
    values[i] =
        static_cast<Sample>(std::is_same_v<Sample, float> ? colour : std::min(colour, 255.0));
  }
}

template <class Sample>
Tensor resample_as(Tensor pixels, Cut rows, Cut columns, Interpolation interpolation) {
  const bool weighs_by_alpha = pixels.shape()[1] % 2 == 0 && pixels.shape()[1] <= 4 &&
                               interpolation != Interpolation::nearest;
  // Pillow shrinks a very tall picture along its height first.
  const bool is_tall =
      pixels.shape()[2] > 100 * pixels.shape()[3] && rows.length < pixels.shape()[2];
  if (is_tall) {
    pixels = pixels.permute({0, 1, 3, 2});
    std::swap(rows, columns);
  }
  for (const Cut* cut : {&columns, &rows}) {
    const int64_t input = pixels.shape()[3];
    pixels = resample_rows<Sample>(
        pixels,
        interpolation == Interpolation::nearest
            ? nearest_taps(input, *cut)
            : filter_taps(input, *cut, interpolation == Interpolation::bicubic,
                          pixels.dtype() == DType::u8),
        weighs_by_alpha && cut == &columns);
  }
  if (weighs_by_alpha) divide_by_alpha<Sample>(pixels);
  return is_tall ? pixels.permute({0, 1, 3, 2}) : pixels;
}

}  // namespace

Tensor resample(const Tensor& pixels, const Cut& rows, const Cut& columns,
                Interpolation interpolation) {
  if (rows.length == pixels.shape()[2] && columns.length == pixels.shape()[3]) {
    return pixels.slice(2, rows.first, rows.first + rows.kept)
        .slice(3, columns.first, columns.first + columns.kept);
  }
  const auto as_its_type =
      pixels.dtype() == DType::u8 ? resample_as<std::uint8_t> : resample_as<float>;
  return as_its_type(pixels, rows, columns, interpolation);
}

}  // namespace tarn::nn
