// Convolutions, linear layers and attention.

#include <fmt/format.h>

#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/convolution.hpp"
#include "core/src/ops/products.hpp"
#include "nn/src/functions/softmax.hpp"
#include "tarn/nn/functions.hpp"
#include "tarn/nn/module.hpp"

namespace tarn::nn {
namespace {

/// `operand` in the type of x. In a trace, a constant takes that type, as the model's weights do.
Tensor matching(const Tensor& operand, const Tensor& x) {
  if (!operand.defined() || operand.dtype() == x.dtype()) return operand;
  if (is_traced(x) && !is_traced(operand) && is_floating(x.dtype())) return operand.to(x.dtype());
  throw InvalidArgument(
      fmt::format("the input is {}, but another operand is {}; convert one with to(dtype)",
                  to_string(x.dtype()), to_string(operand.dtype())));
}

/// Throws unless x, which has a batch axis, goes with the weight and the bias.
void require_fit(const Tensor& x, int rank, int64_t in_channels, const Tensor& bias,
                 int64_t out_channels) {
  constexpr std::array spatial{"L", "H, W", "D, H, W"};
  if (x.shape().rank() != rank + 2 || x.shape()[1] != in_channels)
    throw InvalidArgument(fmt::format("the input is {}, but must be [N, {}, {}]",
                                      to_string(x.shape()), in_channels, spatial.at(rank - 1)));
  if (bias.defined() && bias.shape() != Shape{out_channels})
    throw InvalidArgument(
        fmt::format("the bias is {}, but must be [{}]", to_string(bias.shape()), out_channels));
}

const Shape& filter_of(const Tensor& weight, int rank) {
  if (weight.shape().rank() != rank + 2)
    throw InvalidArgument(
        fmt::format("the weight {} must have {} axes", to_string(weight.shape()), rank + 2));
  return weight.shape();
}

/// From the scores and any mask. The settings are the scale, and whether it is causal.
Tensors masked_scores(const Tensors& inputs, const Settings& settings) {
  Tensor scores = inputs[0] * settings[0];
  if (const Tensor& mask = inputs[1]; mask.defined())
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY)
                                            : scores + mask.to(scores.dtype());
  return {settings[1] != 0 ? without_later_keys(scores) : scores};
}

double scale_of(const Tensor& query, const AttentionOptions& options) {
  return options.scale.value_or(1 / std::sqrt(static_cast<double>(query.shape().back())));
}

/// Whether a backend may do it all in one kernel, which never stores the weights.
bool may_be_fused(const Tensor& query, const Tensor& key, const Tensor& value,
                  const AttentionOptions& options) {
  const auto fits = [&](const Tensor& each) {
    const Shape& shape = each.shape();
    return shape.rank() == 4 && shape.elements() > 0 && each.dtype() == query.dtype() &&
           shape[0] == query.shape()[0] && shape[1] == query.shape()[1];
  };
  return size_of(query.dtype()) == 2 && fits(query) && fits(key) && fits(value) &&
         key.shape()[3] == query.shape()[3] && key.shape()[2] == value.shape()[2] &&
         !options.mask.defined() && std::isfinite(scale_of(query, options)) &&
         (options.dropout_p == 0 ||
          (!is_training() && options.dropout_p > 0 && options.dropout_p <= 1));
}

}  // namespace

template <int Rank>
Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias,
            const ConvOptions<Rank>& options) {
  const Shape& filter = filter_of(weight, Rank);
  const int64_t channels = checked_mul(filter[1], options.groups);
  if (x.shape().rank() == Rank + 1 && x.shape()[0] == channels)
    return conv(x.unsqueeze(0), weight, bias, options).squeeze(0);
  require_fit(x, Rank, channels, bias, filter[0]);
  Convolution op{.batch = x.shape()[0],
                 .in_channels = channels,
                 .out_channels = filter[0],
                 .groups = options.groups,
                 .rank = Rank,
                 .dtype = x.dtype(),
                 .format = x.memory_format()};
  Shape before;
  Shape after;
  for (int i = 0; i < Rank; ++i) {
    Axis& axis = op.spatial_axes()[i];
    axis = options.padding.resolve({.input = x.shape()[2 + i],
                                    .kernel = filter[2 + i],
                                    .stride = options.stride[i],
                                    .dilation = options.dilation[i]},
                                   i, Rank);
    if (options.padding_mode == PadMode::constant) continue;
    axis.input += before.emplace_back(std::exchange(axis.before, 0)) +
                  after.emplace_back(std::exchange(axis.after, 0));
  }
  return convolve(op, before.empty() ? x : pad(x, before, after, options.padding_mode),
                  matching(weight, x), matching(bias, x));
}

template <int Rank>
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const ConvTransposeOptions<Rank>& options) {
  const Shape& filter = filter_of(weight, Rank);
  if (x.shape().rank() == Rank + 1 && x.shape()[0] == filter[0])
    return conv_transpose(x.unsqueeze(0), weight, bias, options).squeeze(0);
  // It is the data pass of the convolution from its result back to x.
  Convolution op{.batch = 0,
                 .in_channels = checked_mul(filter[1], options.groups),
                 .out_channels = filter[0],
                 .groups = options.groups,
                 .rank = Rank};
  require_fit(x, Rank, op.out_channels, bias, op.in_channels);
  op.batch = x.shape()[0];
  Shape missing;
  for (int i = 0; i < Rank; ++i) {
    const int64_t extra = options.output_padding[i];
    if (extra < 0 || extra >= std::max(options.stride[i], options.dilation[i]))
      throw InvalidArgument(fmt::format(
          "output_padding is {}, but must be smaller than the stride or the dilation", extra));
    const int64_t reach = checked_add(checked_mul(x.shape()[2 + i] - 1, options.stride[i]),
                                      checked_mul(options.dilation[i], filter[2 + i] - 1));
    const int64_t length =
        checked_add(checked_add(reach, extra + 1), checked_mul(options.padding[i], -2));
    if (length < 1 || x.shape()[2 + i] == 0)
      throw InvalidArgument(
          fmt::format("the padding leaves nothing of axis {} of {}", 2 + i, to_string(x.shape())));
    op.spatial_axes()[i] = Axis::sliding({.input = length,
                                          .kernel = filter[2 + i],
                                          .stride = options.stride[i],
                                          .dilation = options.dilation[i],
                                          .before = options.padding[i],
                                          .after = options.padding[i]});
    missing.push_back(op.spatial_axes()[i].output - x.shape()[2 + i]);
  }
  const Tensor y =
      convolve(op, Convolution::Pass::data, pad(x, Shape(Rank), missing), matching(weight, x));
  return bias.defined() ? y + per_channel(matching(bias, x), Rank + 2) : y;
}

template Tensor conv(const Tensor&, const Tensor&, const Tensor&, const ConvOptions<1>&);
template Tensor conv(const Tensor&, const Tensor&, const Tensor&, const ConvOptions<2>&);
template Tensor conv(const Tensor&, const Tensor&, const Tensor&, const ConvOptions<3>&);
template Tensor conv_transpose(const Tensor&, const Tensor&, const Tensor&,
                               const ConvTransposeOptions<1>&);
template Tensor conv_transpose(const Tensor&, const Tensor&, const Tensor&,
                               const ConvTransposeOptions<2>&);
template Tensor conv_transpose(const Tensor&, const Tensor&, const Tensor&,
                               const ConvTransposeOptions<3>&);

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Shape& matrix = filter_of(weight, 0);
  if (x.shape().empty() || x.shape().back() != matrix[1])
    throw InvalidArgument(fmt::format("the input is {}, but its last axis must be {}",
                                      to_string(x.shape()), matrix[1]));
  if (bias.defined() && bias.shape() != Shape{matrix[0]})
    throw InvalidArgument(
        fmt::format("the bias is {}, but must be [{}]", to_string(bias.shape()), matrix[0]));
  return product(x, matching(weight, x).transpose(0, 1), matching(bias, x));
}

Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  if (query.shape().rank() < 2 || key.shape().rank() < 2)
    throw InvalidArgument("queries and keys need an axis of positions and one of features");
  if (options.mask.defined() && options.mask.dtype() != DType::boolean &&
      !is_floating(options.mask.dtype()))
    throw InvalidArgument(fmt::format("a mask holds bools or floating-point numbers, not {}",
                                      to_string(options.mask.dtype())));
  const double scale = scale_of(query, options);
  // In f16, the scores could overflow before they are scaled.
  const bool scales_first = query.dtype() == DType::f16;
  const Tensor products = matmul(scales_first ? query * scale : query, key.transpose(-1, -2));
  const Tensor scores = composite(masked_scores, {products, options.mask},
                                  {scales_first ? 1 : scale, options.is_causal ? 1.0 : 0.0})[0];
  return dropout(softmax_along(scores, -1, options.mask.defined()), options.dropout_p);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  if (may_be_fused(query, key, value, options))
    return attend(query, key, value, scale_of(query, options), options.is_causal);
  return matmul(attention_weights(query, key, options), value);
}

Tensor add(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape())
    throw InvalidArgument(
        fmt::format("cannot add {} and {}", to_string(a.shape()), to_string(b.shape())));
  if (is_traced(a) == is_traced(b)) return a + b;
  return is_traced(a) ? a + matching(b, a) : matching(a, b) + b;
}

}  // namespace tarn::nn
