#pragma once

#include "backends/simd/products/panels.hpp"

namespace tarn::simd {

/// A frozen convolution in f32, whose output cells are evenly spaced.
struct Layer {
  const Products& products;
  Convolution op;
  bool has_bias, has_addend;
  Finish finish;
  /// Of x: from image to image, from channel to channel, and along the three axes.
  int64_t image_pitch, channel_pitch;
  std::array<int64_t, 3> pitches;
  /// From cell to cell of y.
  int64_t y_pitch;

  int64_t taps() const { return op.axes[0].kernel * op.axes[1].kernel * op.axes[2].kernel; }
  int64_t cells() const { return op.y().shape.elements() / op.out_channels; }

  Destination destination(const Buffers& buffers) const {
    const auto input = [&](bool exists, int i) {
      return exists ? static_cast<const float*>(buffers.in[i]) : nullptr;
    };
    return {static_cast<float*>(buffers.out[0]), y_pitch,         input(has_bias, 2),
            input(has_addend, has_bias ? 3 : 2), op.out_channels, finish};
  }
};

/// Any layer without groups, as a product of its windows and its weight.
Kernel direct_kernel(const Layer& layer);
/// One with a group for each channel.
Kernel depthwise_kernel(const Layer& layer);
/// Empty unless its window is 3 by 3 with a stride of 1, and tiles would be faster.
std::optional<Kernel> winograd_kernel(const Layer& layer);

/// A batch of products whose right sides are not packed.
Kernel batched_kernel(const Matmul& op, const Products& products, const Kernels& kernels);

}  // namespace tarn::simd
