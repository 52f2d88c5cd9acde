#pragma once

#include "tarn/ops/copy.hpp"
#include "tarn/pooling.hpp"

namespace tarn {

/// What max or min pooling records about the cell that won each window.
enum class Winners : std::uint8_t {
  none,
  /// `Kernel::saved_bytes`, aligned like scratch, in a form of the backend's own. That form must
  /// not depend on the thread count, or on how the other buffers are aligned.
  saved,
  /// Row-major offsets in the unpadded plane, or -1, laid out like y.
  indices_i32,
  indices_i64,
};

/// In: x. Out: y, then the winners if any.
/// In either memory format, x and y are `[outer][depth][height][width][inner]`.
/// Backends never see one with minima or integers: the device offers them a PoolVariant instead.
struct Pool {
  Pooling pooling;
  TensorType x;
  Winners winners = Winners::none;

  TensorType y() const;
  int64_t inner() const { return x.format == MemoryFormat::channels_last ? x.shape[1] : 1; }
  int64_t outer() const { return x.shape.elements() / pooling.input_cells() / inner(); }

  static const Rules<Pool> rules;
  auto operator<=>(const Pool&) const = default;
};

/// Pooling that a backend need not have: of minima, of u8 or i8, or with PyTorch's rule for NaN.
/// Its buffers are those of `pool`, and it saves winners as max pooling does.
struct PoolVariant {
  Pool pool;
  /// Otherwise a window's first NaN wins. The device has no other way to run this.
  bool last_nan_wins = false;

  static const Rules<PoolVariant> rules;
  auto operator<=>(const PoolVariant&) const = default;
};

/// dx = factor * dx + gradient; with `factor` 0 the old dx is not read.
/// In: dy, then the winners for max pooling or x for Lp. Out: dx.
///
/// An index that is no cell of its own window gets no gradient. Saved winners go to the backend
/// that made them. Max pooling without winners takes x; the device splits that into the two passes
/// with saved winners, so backends never see it. They see the gradient of a minimum as a maximum's.
struct PoolBackward {
  Pool forward;
  double factor = 0;

  static const Rules<PoolBackward> rules;
  auto operator<=>(const PoolBackward&) const = default;
};

}  // namespace tarn
