#pragma once

// Pixels are as in core/src/files/pictures/picture.hpp.

#include "tarn/nn/model_file.hpp"

namespace tarn::nn {

/// The part of an axis to keep, once it has been resized to `length`.
struct Cut {
  int64_t length;
  int64_t first;
  int64_t kept;
};

/// Resizes pixels as Pillow does, and crops them. Cells that are cropped are never computed.
Tensor resample(const Tensor& pixels, const Cut& rows, const Cut& columns,
                PictureSettings::Interpolation interpolation);

/// `PictureSettings::apply` for pixels.
Tensor prepare(const Tensor& pixels, const PictureSettings& settings);

/// Throws unless the settings can be applied.
void check(const PictureSettings& settings);

}  // namespace tarn::nn
