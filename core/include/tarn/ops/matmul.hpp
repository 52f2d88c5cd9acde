#pragma once

#include "tarn/ops/copy.hpp"

namespace tarn {

/// y[batch, rows, columns] = a[batch, rows, inner] * b[batch, inner, columns], with y row-major.
/// In: a, b. Out: y.
struct Matmul {
  /// In elements. One of `row` and `column` is 1, and the other at least the length of that axis.
  struct Strides {
    int64_t batch = 0;
    int64_t row = 1;
    int64_t column = 1;

    auto operator<=>(const Strides&) const = default;
  };

  int64_t batch = 1;
  int64_t rows = 1;
  int64_t inner = 1;
  int64_t columns = 1;
  DType dtype = DType::f32;
  Strides a{0, inner, 1};
  Strides b{0, columns, 1};
  /// Says that b is one matrix that never changes, so that packing it pays.
  bool constant_b = false;
  Leeway leeway{};

  static const Rules<Matmul> rules;
  auto operator<=>(const Matmul&) const = default;
};

/// y = product + bias, with a value for each column. In: a, b, the bias. Out: y.
/// This is no primitive: if a backend declines it, its parts run one after another.
struct MatmulLayer {
  /// Its batch is 1.
  Matmul product;

  static const Rules<MatmulLayer> rules;
  auto operator<=>(const MatmulLayer&) const = default;
};

}  // namespace tarn
