// The specification of the layers round pooling, in double precision.

#include <cmath>
#include <numbers>

#include "backends/reference/kernels.hpp"
#include "backends/reference/values.hpp"

namespace tarn::reference {
namespace {

using Eigen::ArrayXd;
/// Column-major, so a row-major `[a, b]` buffer is a `b` by `a` matrix.
using Matrix = Eigen::Map<Eigen::MatrixXd>;

double activate(const Activation& activation, double x) {
  using std::numbers::pi;
  switch (activation.kind) {
    case Activation::none: break;
    case Activation::relu: return x < 0 ? 0 : x;
    case Activation::relu6: return std::clamp(x, 0.0, 6.0);
    case Activation::leaky_relu: return x < 0 ? x * activation.negative_slope : x;
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Activation::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
  }
  return x;
}

ArrayXd activated(const Activation& activation, ArrayXd values) {
  for (double& value : values) value = activate(activation, value);
  return values;
}

/// One channel of one image, in a buffer of `[channels / lanes][cells][lanes]` images.
Run channel_run(int64_t image, int64_t channel, int64_t channels, int64_t cells, int64_t lanes) {
  return {(image * channels + channel / lanes * lanes) * cells + channel % lanes, lanes};
}

/// What each output of a group reads: a row per output, a column per channel and tap.
Eigen::MatrixXd patches(const Conv& op, const void* x, int64_t image, int64_t group) {
  const auto& [height, width] = op.axes;
  const int64_t channels = op.in_channels / op.groups;
  const int64_t cells = height.input * width.input;
  const int64_t taps = height.kernel * width.kernel;
  Eigen::MatrixXd result(height.output * width.output, channels * taps);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const ArrayXd plane = widened(x, op.dtype, cells,
                                  channel_run(image, group * channels + channel, op.in_channels,
                                              cells, op.x_layout.innermost(op.in_channels)));
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t output = 0; output < result.rows(); ++output) {
        const int64_t row = output / width.output * height.stride +
                            tap / width.kernel * height.dilation - height.before;
        const int64_t column = output % width.output * width.stride +
                               tap % width.kernel * width.dilation - width.before;
        const bool inside = row >= 0 && row < height.input && column >= 0 && column < width.input;
        result(output, channel * taps + tap) = inside ? plane[row * width.input + column] : 0;
      }
    }
  }
  return result;
}

void convolve(const Conv& op, const Buffers& buffers) {
  ArrayXd weight = widened(buffers.in[1], op.dtype, op.weight_shape().elements());
  const ArrayXd bias = widened(buffers.in[2], op.dtype, op.out_channels);
  const Matrix filters(weight.data(), weight.size() / op.out_channels, op.out_channels);
  const int64_t per_group = op.out_channels / op.groups;
  for (int64_t image = 0; image < op.batch; ++image) {
    for (int64_t group = 0; group < op.groups; ++group) {
      const Eigen::MatrixXd sums = patches(op, buffers.in[0], image, group) *
                                   filters.middleCols(group * per_group, per_group);
      for (int64_t i = 0; i < per_group; ++i) {
        const int64_t channel = group * per_group + i;
        const Run run = channel_run(image, channel, op.out_channels, sums.rows(),
                                    op.y_layout.innermost(op.out_channels));
        ArrayXd y = sums.col(i).array() + bias[channel];
        if (op.accumulate) y += widened(buffers.out[0], op.dtype, y.size(), run);
        narrow(activated(op.activation, y), buffers.out[0], op.dtype, run);
      }
    }
  }
}

void multiply(const InnerProduct& op, const Buffers& buffers) {
  ArrayXd x = widened(buffers.in[0], op.dtype, op.rows * op.in_features);
  ArrayXd weight = widened(buffers.in[1], op.dtype, op.out_features * op.in_features);
  ArrayXd y = widened(buffers.in[2], op.dtype, op.out_features).replicate(op.rows, 1);
  Matrix(y.data(), op.out_features, op.rows).noalias() +=
      Matrix(weight.data(), op.in_features, op.out_features).transpose() *
      Matrix(x.data(), op.in_features, op.rows);
  narrow(activated(op.activation, y), buffers.out[0], op.dtype);
}

void normalize(const ChannelNorm& op, const Buffers& buffers) {
  const DType dtype = op.x.dtype;
  const int64_t channels = op.x.shape[1];
  const int64_t cells = op.x.shape.elements() / op.x.shape[0] / channels;
  const int64_t lanes = op.x.format == MemoryFormat::channels_last ? channels : 1;
  const auto parameter = [&](int input) {
    return widened(buffers.in[input], at_least_f32(dtype), channels);
  };
  const ArrayXd scale = parameter(1) / (parameter(4) + op.eps).sqrt();
  const ArrayXd bias = parameter(2);
  const ArrayXd mean = parameter(3);
  for (int64_t image = 0; image < op.x.shape[0]; ++image) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const Run run = channel_run(image, channel, channels, cells, lanes);
      const ArrayXd y =
          (widened(buffers.in[0], dtype, cells, run) - mean[channel]) * scale[channel] +
          bias[channel];
      narrow(y, buffers.out[0], dtype, run);
    }
  }
}

void soften(const AxisSoftmax& op, const Buffers& buffers) {
  const int64_t length = op.x.shape[op.axis];
  const int64_t inner = op.x.strides()[op.axis];
  const int64_t lines = op.x.shape.elements() / length;
  for (int64_t line = 0; line < lines; ++line) {
    const Run run{line / inner * length * inner + line % inner, inner};
    ArrayXd y = widened(buffers.in[0], op.x.dtype, length, run);
    const double largest = y.maxCoeff();
    for (double& value : y) value = std::exp(value - largest);
    y /= y.sum();
    narrow(y, buffers.out[0], op.x.dtype, run);
  }
}

void map_elements(const Elementwise& op, const Buffers& buffers) {
  const int64_t count = op.x.shape.elements();
  ArrayXd x = widened(buffers.in[0], op.x.dtype, count);
  if (op.add) x += widened(buffers.in[1], op.x.dtype, count);
  narrow(activated(op.activation, std::move(x)), buffers.out[0], op.x.dtype);
}

}  // namespace

Kernel kernel_for(const Elementwise& op) {
  return {"elementwise", std::bind_front(map_elements, op)};
}
Kernel kernel_for(const ChannelNorm& op) { return {"batch_norm", std::bind_front(normalize, op)}; }
Kernel kernel_for(const AxisSoftmax& op) { return {"softmax", std::bind_front(soften, op)}; }
Kernel kernel_for(const InnerProduct& op) { return {"linear", std::bind_front(multiply, op)}; }
Kernel kernel_for(const Conv& op) { return {"conv", std::bind_front(convolve, op)}; }

}  // namespace tarn::reference
