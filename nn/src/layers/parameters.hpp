#pragma once

// Parameters as several layers have them, with PyTorch's initial distributions.

#include <cmath>

#include "tarn/nn/module.hpp"

namespace tarn::nn {

inline double fan_in_of(const Shape& weight) {
  return static_cast<double>(Shape(weight.begin() + 1, weight.end()).elements());
}

/// Random values of this spread keep a signal's variance.
inline Parameter weight_of(const Shape& shape, std::string name = "weight") {
  return {.name = std::move(name),
          .value = Tensor::placeholder({shape}),
          .spread = std::sqrt(3 / fan_in_of(shape)),
          .initial = Distribution{0, 1 / std::sqrt(fan_in_of(shape))}};
}

inline Parameter bias_of(int64_t count, const Shape& weight) {
  return {.name = "bias",
          .value = Tensor::placeholder({{count}}),
          .spread = 0.1,
          .initial = Distribution{0, 1 / std::sqrt(fan_in_of(weight))}};
}

/// A norm's, which starts at `start`: 1 for a factor, or 0.
inline Parameter norm_parameter(std::string name, const Shape& shape, double start,
                                bool learned = true) {
  return {std::move(name),
          Tensor::placeholder({shape}),
          start == 1 ? 0.5 : 0.1,
          start,
          learned,
          true,
          Distribution{start}};
}

}  // namespace tarn::nn
