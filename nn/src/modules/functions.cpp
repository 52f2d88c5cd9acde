#include "tarn/nn/functions.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/src/signature.hpp"
#include "nn/src/graph/trace.hpp"
#include "tarn/plan.hpp"

namespace tarn::nn {
namespace {

bool any_placeholder(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors, &Tensor::is_placeholder);
}

/// Runs an operator with one output, or records it.
Tensor run(const Op& op, std::vector<Tensor> inputs) {
  const MemoryFormat format = inputs[0].memory_format();
  validate(op);
  const Signature types = signature(op, {});
  const bool traced = inputs[0].is_placeholder() ||
                      (std::holds_alternative<Elementwise>(op) && any_placeholder(inputs));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& wanted = types.inputs[i];
    if (inputs[i].shape() != wanted.shape) {
      throw InvalidArgument(fmt::format("{} needs a tensor of shape {}, but got {}", to_string(op),
                                        to_string(wanted.shape), to_string(inputs[i].shape())));
    }
    // Compiling converts the weights itself.
    if (!traced && inputs[i].dtype() != wanted.dtype) {
      throw InvalidArgument(
          fmt::format("the input is {}, but another operand is {}; convert one with to(dtype)",
                      to_string(wanted.dtype), to_string(inputs[i].dtype())));
    }
    if (!traced) inputs[i] = inputs[i].on_stream(inputs[0].device().stream()).to(wanted.format);
  }
  if (traced) return record(op, inputs, {types.outputs[0].shape, types.outputs[0].dtype, format});

  const Device device = inputs[0].device();
  const Plan plan = device.plan(op);
  if (std::holds_alternative<Conv>(op) || std::holds_alternative<InnerProduct>(op))
    inputs[1] = plan.pack(inputs[1]);
  Tensor y(types.outputs[0], device);
  plan.run(inputs, {&y, 1});
  return y.to(format);
}

/// `tensor`, or if it is undefined, `count` times `value` that go with `x`.
Tensor or_constant(const Tensor& tensor, int64_t count, double value, const Tensor& x) {
  if (tensor.defined()) return tensor;
  if (!x.is_placeholder()) return Tensor::full({{count}, x.dtype()}, value, x.device());
  return Tensor::full({{1}, x.dtype()}, value).broadcast_to({count});
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  const Shape& shape = x.shape();
  const Shape& filter = weight.shape();
  if (filter.rank() != 4)
    throw InvalidArgument(fmt::format("the weight {} must have 4 axes", to_string(filter)));
  const int64_t channels = checked_mul(filter[1], options.groups);
  if (shape.rank() != 4 || shape[1] != channels) {
    throw InvalidArgument(
        fmt::format("the input is {}, but must be [N, {}, H, W]", to_string(shape), channels));
  }
  Conv op{.batch = shape[0],
          .in_channels = channels,
          .out_channels = filter[0],
          .groups = options.groups,
          .dtype = x.dtype()};
  for (const int i : {0, 1}) {
    const Axis window{.input = shape[2 + i],
                      .kernel = filter[2 + i],
                      .stride = options.stride[i],
                      .dilation = options.dilation[i]};
    op.axes[i] = options.padding.resolve(window, i, 2);
  }
  if (x.memory_format() == MemoryFormat::channels_last)
    op.x_layout = op.y_layout = ChannelLayout::last();
  return run(op, {x, weight, or_constant(bias, op.out_channels, 0, x)});
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Shape& matrix = weight.shape();
  if (matrix.rank() != 2)
    throw InvalidArgument(fmt::format("the weight {} must have 2 axes", to_string(matrix)));
  Shape shape = x.shape();
  if (shape.empty() || shape.back() != matrix[1]) {
    throw InvalidArgument(
        fmt::format("the input is {}, but its last axis must be {}", to_string(shape), matrix[1]));
  }
  const int64_t rows = Shape(shape.begin(), shape.end() - 1).elements();
  const InnerProduct op{
      .rows = rows, .in_features = matrix[1], .out_features = matrix[0], .dtype = x.dtype()};
  shape.back() = op.out_features;
  return reshape(run(op, {reshape(x, {rows, op.in_features}), weight,
                          or_constant(bias, op.out_features, 0, x)}),
                 shape);
}

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                  const Tensor& bias, double eps) {
  const int64_t channels = mean.shape().elements();
  std::vector inputs{x, or_constant(weight, channels, 1, x), or_constant(bias, channels, 0, x),
                     mean, variance};
  for (Tensor& input : std::span(inputs).subspan(1)) {
    if (!x.is_placeholder() && input.dtype() == x.dtype())
      input = input.on_stream(x.device().stream()).to(at_least_f32(x.dtype()));
  }
  return run(ChannelNorm{x.type(), eps}, inputs);
}

Tensor activate(const Tensor& x, const Activation& activation) {
  return run(Elementwise{x.type(), activation}, {x});
}

Tensor softmax(const Tensor& x, int64_t axis) {
  return run(AxisSoftmax{TensorType{x.shape(), x.dtype()}, x.shape().resolve_axis(axis)}, {x});
}

Tensor add(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape())
    throw InvalidArgument(
        fmt::format("cannot add {} and {}", to_string(a.shape()), to_string(b.shape())));
  const std::vector terms{a, b};
  return run(Elementwise{.x = {a.shape(), result_dtype(terms), a.memory_format()}, .add = true},
             terms);
}

Tensor concat(const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.empty()) throw InvalidArgument("there is nothing to join");
  TensorType type = parts[0].type();
  const int along = type.shape.resolve_axis(axis);
  type.shape[along] = 0;
  type.dtype = result_dtype(parts);
  const bool traced = any_placeholder(parts);
  for (const Tensor& part : parts) {
    Shape others = part.shape();
    if (others.rank() == type.shape.rank()) others[along] = type.shape[along];
    if (others != type.shape || (!traced && part.dtype() != type.dtype)) {
      throw InvalidArgument(fmt::format("cannot join {} and {} along axis {}",
                                        to_string(parts[0].type()), to_string(part.type()), along));
    }
    type.shape[along] = checked_add(type.shape[along], part.shape()[along]);
  }
  if (traced) return record(Node::Join{along}, parts, type);

  Tensor joined(type, parts[0].device());
  int64_t begin = 0;
  for (const Tensor& part : parts) {
    const int64_t end = begin + part.shape()[along];
    joined.slice(along, begin, end).copy_from(part);
    begin = end;
  }
  return joined;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  if (!x.is_placeholder() || shape.elements() != x.shape().elements()) return x.reshape(shape);
  return record(Node::Reshape{}, {&x, 1}, {shape, x.dtype()});
}

}  // namespace tarn::nn
