#pragma once

// The operations that layers are made of, with PyTorch's results. Each takes any strided view, and
// its result follows the input's memory format. A weight or a bias may be undefined where PyTorch's
// may.

#include "tarn/arrange.hpp"
#include "tarn/math.hpp"
#include "tarn/nn/geometry.hpp"

namespace tarn::nn {

// So that `nn::relu` and `nn::concat` name the functions of tensors too.
using namespace tarn;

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

template <int Rank>
struct ConvOptions {
  Extents<Rank> stride = 1;
  Padding padding{};
  Extents<Rank> dilation = 1;
  int64_t groups = 1;
  PadMode padding_mode = PadMode::constant;
};

template <int Rank>
struct ConvTransposeOptions {
  Extents<Rank> stride = 1;
  /// The cells that are cropped from both ends of the result.
  Extents<Rank> padding = 0;
  /// The cells that are added at its far end.
  Extents<Rank> output_padding = 0;
  int64_t groups = 1;
  Extents<Rank> dilation = 1;
};

using Conv2dOptions = ConvOptions<2>;

/// `[N, in, ...]` to `[N, out, ...]`, or without N. The weight is `[out, in / groups, ...]`.
template <int Rank>
Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias,
            const ConvOptions<Rank>& options);
/// Likewise, with a weight of `[in, out / groups, ...]`.
template <int Rank>
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const ConvTransposeOptions<Rank>& options);

inline Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                     const ConvOptions<1>& options = {}) {
  return conv(x, weight, bias, options);
}
inline Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                     const ConvOptions<2>& options = {}) {
  return conv(x, weight, bias, options);
}
inline Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                     const ConvOptions<3>& options = {}) {
  return conv(x, weight, bias, options);
}
inline Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                               const ConvTransposeOptions<1>& options = {}) {
  return conv_transpose(x, weight, bias, options);
}
inline Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                               const ConvTransposeOptions<2>& options = {}) {
  return conv_transpose(x, weight, bias, options);
}
inline Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                               const ConvTransposeOptions<3>& options = {}) {
  return conv_transpose(x, weight, bias, options);
}

/// `[..., in]` to `[..., out]`, with a weight of `[out, in]`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// The rows of `weight` that the integers in `indices` number, from 0.
Tensor embedding(const Tensor& indices, const Tensor& weight);

// Norms work in f32 or better, whatever the types of x and of their parameters.

/// Normalises axis 1 with stored statistics.
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                  const Tensor& bias, double eps);

struct Normalized {
  Tensor y;
  /// With the axes kept. The variance is the biased one. Neither has a gradient.
  Tensor mean;
  Tensor variance;
};

/// Normalises over `axes` with x's own statistics. `weight` and `bias` broadcast against x.
Normalized normalize(const Tensor& x, const std::vector<int>& axes, const Tensor& weight,
                     const Tensor& bias, double eps);
/// Over the last axes, which have the shape `normalized`, as `weight` and `bias` do.
Tensor layer_norm(const Tensor& x, const Shape& normalized, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
Tensor rms_norm(const Tensor& x, const Shape& normalized, const Tensor& weight, double eps);
/// `weight` and `bias` have a value for each channel.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// Picks one of the common activations by a value.
struct Activation {
  enum Kind : std::uint8_t { none, relu, relu6, leaky_relu, silu, gelu, gelu_tanh, sigmoid };

  Kind kind = none;
  double negative_slope = 0;
};

Tensor activate(const Tensor& x, const Activation& activation);

Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// `weight` is one slope, or one for each channel.
Tensor prelu(const Tensor& x, const Tensor& weight);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);
Tensor hardsigmoid(const Tensor& x);
Tensor hardswish(const Tensor& x);
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
Tensor mish(const Tensor& x);
Tensor softmax(const Tensor& x, int64_t axis);
Tensor log_softmax(const Tensor& x, int64_t axis);

/// In training, zeroes each element with probability `p`, and scales the others up to make up for
/// it. One choice serves all along the `shared` axes. Outside training it returns x.
Tensor dropout(const Tensor& x, double p, const std::vector<int>& shared = {});

struct AttentionOptions {
  /// It broadcasts against `[..., queries, keys]`: true where a query may attend, or a number to
  /// add to its score. A query that may attend nowhere gives 0.
  Tensor mask{};
  /// Each query attends only to the keys up to its own position.
  bool is_causal = false;
  /// By default, 1 over the square root of the queries' last extent.
  std::optional<double> scale{};
  double dropout_p = 0;
};

/// `[..., queries, keys]`, from `[..., queries, E]` and `[..., keys, E]`.
Tensor attention_weights(const Tensor& query, const Tensor& key,
                         const AttentionOptions& options = {});
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// `[..., C * factor * factor, H, W]` to `[..., C, H * factor, W * factor]`.
Tensor pixel_shuffle(const Tensor& x, int64_t factor);

/// `a + b`, where both must have the same shape.
Tensor add(const Tensor& a, const Tensor& b);
inline Tensor reshape(const Tensor& x, const Shape& shape) { return x.reshape(shape); }

}  // namespace tarn::nn

namespace tarn {
using nn::Activation;
}
