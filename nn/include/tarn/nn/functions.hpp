#pragma once

// The operations that modules are made of. Each takes any strided view, and its result follows the
// input's memory format. Given a placeholder as its input, one that returns a single tensor checks
// the shapes and returns a placeholder.

#include <vector>

#include "tarn/nn/geometry.hpp"
#include "tarn/tensor.hpp"

namespace tarn::nn {

struct WithIndices {
  Tensor values;
  /// Row-major offsets in the input's unpadded plane; -1 for a window without input.
  Tensor indices;
};

/// `pooling` comes from a config's or a module's `resolve`.
Tensor pool(const Tensor& x, const Pooling& pooling);
WithIndices pool_with_indices(const Tensor& x, const Pooling& pooling,
                              DType index_type = DType::i64);

/// dx = factor * dx + gradient, for any kind of pooling.
void pool_backward_from_input(const Pooling& pooling, const Tensor& x, const Tensor& dy,
                              const Tensor& dx, double factor = 0);
/// Likewise for max pooling. An index that is no cell of its own window gets no gradient.
void pool_backward_from_indices(const Pooling& pooling, const Tensor& indices, const Tensor& dy,
                                const Tensor& dx, double factor = 0);

struct Conv2dOptions {
  Extents<2> stride = 1;
  Padding padding{};
  Extents<2> dilation = 1;
  int64_t groups = 1;
};

/// `[N, in, H, W]` to `[N, out, H', W']`, with a weight of `[out, in / groups, kH, kW]`.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

/// `[..., in]` to `[..., out]`, with a weight of `[out, in]`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// Normalises axis 1 with stored statistics. `weight` and `bias` may be undefined.
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                  const Tensor& bias, double eps);

Tensor activate(const Tensor& x, const Activation& activation);
Tensor softmax(const Tensor& x, int64_t axis);
/// Both have the same shape.
Tensor add(const Tensor& a, const Tensor& b);
Tensor concat(const std::vector<Tensor>& parts, int64_t axis);
Tensor reshape(const Tensor& x, const Shape& shape);

}  // namespace tarn::nn
