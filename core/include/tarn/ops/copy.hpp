#pragma once

#include <string>

#include "tarn/shape.hpp"

namespace tarn {

/// All that Tarn knows of an operator, but for its kernels: see core/src/ops/rules.hpp.
template <class Operator>
struct Rules;

/// What a backend may do to make a product fast. It is free to ignore all of this.
struct Leeway {
  /// Lets it spend time on finding its fastest kernel.
  bool tune = false;
  bool allow_tf32 = false;
  /// If false, it may add in an order that changes from run to run.
  bool deterministic = true;
  /// The `Kernel::name` that it chose for an earlier run, whose results are to be repeated.
  std::string preferred{};

  auto operator<=>(const Leeway&) const = default;
};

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
