#pragma once

#include "tarn/ops/copy.hpp"

namespace tarn {

/// y = softmax(scale * query * key') * value, on tensors of `[batch, heads, positions, features]`.
/// This is no primitive: if a backend declines it, its parts run one after another.
struct FusedAttention {
  enum class Pass : std::uint8_t {
    /// In: query, key, value. Out: y.
    forward,
    /// Likewise, and then in f32 `[batch, heads, queries, 1]`, the log of each softmax's divisor.
    forward_and_save,
    /// In: query, key, value, y, those logarithms, dy. Out: the gradients of the first three.
    backward,
  };

  Shape query;
  int64_t keys = 1;
  int64_t value_features = 1;
  DType dtype = DType::f16;
  double scale = 1;
  /// Each query attends only to the keys up to its own position.
  bool is_causal = false;
  Pass pass = Pass::forward;
  /// Of each input and then each output, in elements. The last of each is 1, and none is negative.
  std::vector<Shape> strides{};
  Leeway leeway{};

  std::vector<TensorType> inputs() const;
  std::vector<TensorType> outputs() const;

  static const Rules<FusedAttention> rules;
  auto operator<=>(const FusedAttention&) const = default;
};

}  // namespace tarn
