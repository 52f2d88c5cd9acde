#pragma once

#include "backends/simd/products/layer.hpp"

namespace tarn::simd {

/// A weight for Winograd's tiles: in each panel, `[cell of a tile][depth][channel][column]`.
class TiledWeight {
 public:
  TiledWeight(const Layer& layer, int64_t side);

  void pack(const float* weight, int64_t panel, float* to) const;
  /// From all its panels, those that `direct_kernel` takes, up to rounding.
  std::vector<float> unpacked(const float* tiled) const;

 private:
  using Matrix = std::vector<std::vector<float>>;

  /// Multiplies `[rows][columns][count]` by the matrix from both sides. `pitches` are those from
  /// cell to cell, before and after.
  static void transform(const Matrix& matrix, const float* from, int64_t count,
                        std::pair<int64_t, int64_t> pitches, float* to);

  Panels direct_;
  int64_t channels_, depth_;
  Matrix forward_, backward_;
};

}  // namespace tarn::simd
