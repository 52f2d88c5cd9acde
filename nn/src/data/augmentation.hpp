#pragma once

#include "nn/src/model_file/pictures.hpp"
#include "tarn/nn/data.hpp"

namespace tarn::nn {

/// Throws unless its settings agree with each other.
void check(const Augmentation& augmentation);

/// For pixels of that shape. The result has the size that `settings` alone would give.
Framing random_framing(const Shape& pixels, const PictureSettings& settings,
                       const Augmentation& augmentation, std::uint64_t seed);

}  // namespace tarn::nn
