#pragma once

// Operators as data. Each lists its buffers in the order in which a kernel gets them.
// Apart from Copy they take dense tensors only, aligned to no more than one element.

#include <string>
#include <variant>
#include <vector>

#include "tarn/pooling.hpp"

namespace tarn {

/// Out: y.
struct Fill {
  TensorType y;
  double value = 0;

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

  auto operator<=>(const Copy&) const = default;
};

/// What max pooling records about the cell that won each window.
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
struct Pool {
  Pooling pooling;
  TensorType x;
  Winners winners = Winners::none;

  TensorType y() const;
  int64_t inner() const { return x.format == MemoryFormat::channels_last ? x.shape[1] : 1; }
  int64_t outer() const { return x.shape.elements() / pooling.input_cells() / inner(); }

  auto operator<=>(const Pool&) const = default;
};

/// dx = factor * dx + gradient; with `factor` 0 the old dx is not read.
/// In: dy, then the winners for max pooling or x for Lp. Out: dx.
///
/// An index that is no cell of its own window gets no gradient. Saved winners go to the backend
/// that made them. Max pooling without winners takes x; the device splits that into the two passes
/// with saved winners, so backends never see it.
struct PoolBackward {
  Pool forward;
  double factor = 0;

  auto operator<=>(const PoolBackward&) const = default;
};

/// Every kind passes NaN on.
struct Activation {
  enum Kind : std::uint8_t { none, relu, relu6, leaky_relu, silu, gelu, gelu_tanh, sigmoid };

  Kind kind = none;
  double negative_slope = 0;

  auto operator<=>(const Activation&) const = default;
};

/// y = activation(x), or activation(x + addend). In: x, then the addend if `add`. Out: y.
struct Elementwise {
  TensorType x;
  Activation activation{};
  bool add = false;

  auto operator<=>(const Elementwise&) const = default;
};

/// Normalises axis 1 with stored statistics. In: x, then weight, bias, mean and variance, which are
/// f32 for a 16-bit x. Out: y.
struct ChannelNorm {
  TensorType x;
  double eps = 0;

  auto operator<=>(const ChannelNorm&) const = default;
};

/// In: x, channels-first. Out: y.
struct AxisSoftmax {
  TensorType x;
  int axis = 0;

  auto operator<=>(const AxisSoftmax&) const = default;
};

/// y[rows, out] = activation(x[rows, in] * weight[out, in]^T + bias[out]).
/// In: x, the packed weight, bias. Out: y.
struct InnerProduct {
  int64_t rows = 0;
  int64_t in_features = 0;
  int64_t out_features = 0;
  DType dtype = DType::f32;
  Activation activation{};
  bool allow_tf32 = false;

  auto operator<=>(const InnerProduct&) const = default;
};

/// Where the channels of an image lie in memory. Two layouts stay apart even where they give one
/// order, as 16 channels last and in blocks of 16 do: libraries pick their kernels by the name.
class ChannelLayout {
 public:
  static constexpr ChannelLayout first() { return ChannelLayout(1); }
  static constexpr ChannelLayout last() { return ChannelLayout(0); }
  /// `[batch][channels / size][cells][size]`.
  static constexpr ChannelLayout blocks(int64_t size) { return ChannelLayout(size); }

  /// How many of `channels` lie side by side.
  constexpr int64_t innermost(int64_t channels) const { return block_ == 0 ? channels : block_; }

  auto operator<=>(const ChannelLayout&) const = default;

 private:
  constexpr explicit ChannelLayout(int64_t block) : block_(block) {}

  int64_t block_;
};

/// y = activation(convolution(x) + bias + (accumulate ? y : 0)), in 2-D.
/// In: x, the packed weight, bias. Out: y.
struct Conv {
  int64_t batch = 0;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t groups = 1;
  std::array<Axis, 2> axes{};
  DType dtype = DType::f32;
  /// A backend sees blocks only if it chose them.
  ChannelLayout x_layout = ChannelLayout::first();
  ChannelLayout y_layout = ChannelLayout::first();
  /// Lets the backend choose other layouts, which it reports in `Kernel::rearranged`.
  bool free_layouts = false;
  bool accumulate = false;
  Activation activation{};
  bool allow_tf32 = false;

  Shape x_shape() const { return {batch, in_channels, axes[0].input, axes[1].input}; }
  Shape y_shape() const { return {batch, out_channels, axes[0].output, axes[1].output}; }
  /// As stored: in blocks, with a fifth axis.
  TensorType x() const;
  TensorType y() const;
  /// Before packing, the weight is row-major in this shape.
  Shape weight_shape() const {
    return {out_channels, in_channels / groups, axes[0].kernel, axes[1].kernel};
  }

  auto operator<=>(const Conv&) const = default;
};

using Op = std::variant<Fill, Copy, Pool, PoolBackward, Elementwise, ChannelNorm, AxisSoftmax,
                        InnerProduct, Conv>;

/// The operator in a few words, for messages.
std::string to_string(const Op& op);

/// A visitor made of lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace tarn
