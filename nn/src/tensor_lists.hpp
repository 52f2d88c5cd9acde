#pragma once

#include "tarn/tensor.hpp"

namespace tarn::nn {

/// Takes `count` tensors off the front.
inline Tensors take_first(Tensors& tensors, std::size_t count) {
  const auto end = tensors.begin() + static_cast<std::ptrdiff_t>(count);
  Tensors front(tensors.begin(), end);
  tensors.erase(tensors.begin(), end);
  return front;
}

inline Tensors joined(std::initializer_list<Tensors> parts) {
  Tensors all;
  for (const Tensors& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

}  // namespace tarn::nn
