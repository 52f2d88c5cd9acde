#pragma once

#include "tarn/ops/fused.hpp"
#include "tarn/pooling.hpp"

namespace tarn {

/// One pass of a convolution over 1 to 3 axes. A transposed convolution is the data pass.
struct Convolution {
  enum class Pass : std::uint8_t {
    /// In: x, weight. Out: y.
    forward,
    /// In: dy, weight. Out: dx.
    data,
    /// In: dy, x. Out: the weight's gradient.
    weight,
  };

  int64_t batch = 0;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t groups = 1;
  int rank = 2;
  /// Depth, height and width. The first `3 - rank` are unit axes, as in Pooling.
  std::array<Axis, 3> axes{};
  DType dtype = DType::f32;
  /// Of x and y. `Kernel::weight_format` is that of the weight.
  MemoryFormat format = MemoryFormat::channels_first;
  Pass pass = Pass::forward;
  /// Lets the backend choose the other format, which it reports in `Kernel::rearranged`.
  bool free_format = false;
  Leeway leeway{};

  std::span<Axis> spatial_axes() { return std::span(axes).last(rank); }
  std::span<const Axis> spatial_axes() const { return std::span(axes).last(rank); }
  TensorType x() const;
  TensorType y() const;
  TensorType weight() const;

  static const Rules<Convolution> rules;
  auto operator<=>(const Convolution&) const = default;
};

/// y = activation(convolution + bias + (accumulate ? y : 0)). In: x, weight, any bias. Out: y.
/// This is no primitive: if a backend declines it, its parts run one after another.
struct ConvolutionLayer {
  /// A forward pass.
  Convolution convolution;
  bool bias = false;
  bool accumulate = false;
  /// Empty, or a Fused program that loads one input first and stores one output last.
  std::vector<Instruction> activation{};

  bool has_relu() const { return activation.size() == 3 && activation[1].code == Opcode::relu; }
  /// The activation on `count` elements.
  Fused activation_of(int64_t count) const;

  static const Rules<ConvolutionLayer> rules;
  auto operator<=>(const ConvolutionLayer&) const = default;
};

/// A ConvolutionLayer in inference, on strided views: y may be a part of a concatenation. In: x, a
/// weight that never changes, any bias, and if it accumulates a dense channels-last addend. Out: y.
/// This is no primitive: if a backend declines it, it is asked for the layer.
struct FrozenConvolution {
  ConvolutionLayer layer;
  /// In elements. None is negative.
  Shape x_strides;
  Shape y_strides;

  static const Rules<FrozenConvolution> rules;
  auto operator<=>(const FrozenConvolution&) const = default;
};

}  // namespace tarn
