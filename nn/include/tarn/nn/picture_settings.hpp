#pragma once

#include "tarn/tensor.hpp"

namespace tarn::nn {

/// How a picture becomes a model's input. Empty members do nothing.
struct PictureSettings {
  enum class Interpolation : std::uint8_t { bilinear, bicubic, nearest };
  /// Where a crop starts if its margins cannot be equal: as in torchvision, or as in transformers.
  enum class CropRounding : std::uint8_t { even, down };

  /// The length of the shorter side, or the height and width.
  Shape resize{};
  /// The size of the centre to keep: one side, or the height and width.
  Shape crop{};
  /// One value, or one for each channel.
  std::vector<double> mean{};
  std::vector<double> std{};
  Interpolation interpolation = Interpolation::bilinear;
  CropRounding crop_rounding = CropRounding::even;
  /// Whether the command line takes .npy arrays of u8 for pictures too.
  bool arrays = false;

  bool operator==(const PictureSettings&) const = default;

  /// Takes and gives `[1, C, H, W]`; the result is f32 on "cpu".
  Tensor apply(const Tensor& picture) const;
};

}  // namespace tarn::nn
