#pragma once

#include "tarn/ops/copy.hpp"

namespace tarn {

/// y[outer, i, inner] = x[outer, index, inner], or 0 if the index is not within the axis.
/// In: x, i64 indices. Out: y.
struct Gather {
  TensorType x;
  int axis = 0;
  /// The length of that axis in y.
  int64_t count = 0;
  /// Whether the indices are laid out like y. Otherwise there are `count`, for all lines alike.
  bool index_per_element = false;

  TensorType y() const;
  int64_t length() const { return x.shape[axis]; }
  int64_t inner() const { return x.strides()[axis]; }
  int64_t outer() const { return x.shape.elements() / length() / inner(); }

  static const Rules<Gather> rules;
  auto operator<=>(const Gather&) const = default;
};

/// The transpose of a Gather in f32 or f64: each cell of dx is the sum, in order, of the cells of
/// dy that came from it. In: dy, indices. Out: dx.
struct ScatterAdd {
  Gather forward;

  static const Rules<ScatterAdd> rules;
  auto operator<=>(const ScatterAdd&) const = default;
};

/// Like ScatterAdd, in any type, but each cell is the last of those that came from it, or else 0.
/// In: values laid out like the Gather's y, indices. Out: a tensor like its x.
struct Put {
  Gather inverse;

  static const Rules<Put> rules;
  auto operator<=>(const Put&) const = default;
};

}  // namespace tarn
