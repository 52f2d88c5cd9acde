#pragma once

// Pixels are as in core/src/files/pictures/picture.hpp.

#include "tarn/nn/picture_settings.hpp"
#include "tarn/pooling.hpp"

namespace tarn::nn {

class Module;

/// 1 or 3, if the model declares that its first input is a batch of pictures.
std::optional<int> declared_channel_axis(const Module& model);

/// The part of an axis to keep, once it has been resized to `length`.
struct Cut {
  int64_t length;
  int64_t first;
  int64_t kept;
};

/// Resizes pixels as Pillow does, and crops them. Cells that are cropped are never computed.
Tensor resample(const Tensor& pixels, const Cut& rows, const Cut& columns,
                PictureSettings::Interpolation interpolation, bool has_alpha);

/// Which part of a picture a model sees, and how.
struct Framing {
  struct Axis {
    /// The cells to resize.
    Range source;
    /// It may reach past their ends, into padding.
    Cut cut;
    bool is_flipped = false;
  };

  Axis rows;
  Axis columns;
};

/// The settings' own crop, for pixels of that shape. It must fit once they have that much padding.
Framing centred(const Shape& pixels, const PictureSettings& settings, int64_t padding = 0);

/// Dense f32 pixels, with the settings' interpolation, mean and deviation. Padding is black.
Tensor framed(const Tensor& pixels, const Framing& framing, const PictureSettings& settings);
/// Likewise for f32 values `[1, C, H, W]` that are not colours.
Tensor framed_values(const Tensor& values, const Framing& framing,
                     PictureSettings::Interpolation interpolation, float padding);

/// `PictureSettings::apply` for pixels.
Tensor prepare(const Tensor& pixels, const PictureSettings& settings);

/// Throws unless the settings can be applied.
void check(const PictureSettings& settings);

}  // namespace tarn::nn
