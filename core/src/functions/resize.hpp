#pragma once

#include "tarn/tensor.hpp"

namespace tarn {

/// For each cell of a result's axis, a cell of the input and its weight.
struct Tap {
  std::vector<int64_t> sources;
  std::vector<double> weights;
};

/// The sum over the taps, in at least f32.
Tensor blend(const Tensor& x, int axis, const std::vector<Tap>& taps);

/// Keys's cubic within a distance of 1, and from there to 2. It takes numbers and tensors.
auto cubic_near(const auto& distance, double a) {
  return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
}
auto cubic_far(const auto& distance, double a) {
  return (((distance - 5) * distance + 8) * distance - 4) * a;
}
inline double cubic(double distance, double a = -0.75) {
  return distance <= 1 ? cubic_near(distance, a) : distance < 2 ? cubic_far(distance, a) : 0;
}

}  // namespace tarn
