#pragma once

#include "tarn/shape.hpp"

namespace tarn {

/// All that Tarn knows of an operator, but for its kernels: see core/src/ops/rules.hpp.
template <class Operator>
struct Rules;

/// Out: y.
struct Fill {
  TensorType y;
  double value = 0;

  static const Rules<Fill> rules;
  auto operator<=>(const Fill&) const = default;
};

/// Copies between strided views that do not overlap, rounding if the types differ.
/// Strides count elements; a source stride may be 0 or negative. In: x. Out: y.
struct Copy {
  Shape shape;
  Shape x_strides;
  Shape y_strides;
  DType x_dtype = DType::f32;
  DType y_dtype = DType::f32;

  /// The same copy in the fewest axes (at least one), ordered by falling `y_strides`.
  Copy simplified() const;

  static const Rules<Copy> rules;
  auto operator<=>(const Copy&) const = default;
};

}  // namespace tarn
