#include "core/src/ops/convolution.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/rules.hpp"
#include "tarn/arrange.hpp"

namespace tarn {
namespace {

using enum Convolution::Pass;

TensorType typed(const Convolution& op, Shape shape, int64_t Axis::* extent, MemoryFormat format) {
  for (const Axis& axis : op.spatial_axes()) shape.push_back(axis.*extent);
  return {std::move(shape), op.dtype, format};
}

void check(const Convolution& op) {
  const auto divides = [](int64_t part, int64_t whole) {
    return part >= 1 && whole >= 1 && whole % part == 0;
  };
  require(divides(op.groups, op.in_channels) && divides(op.groups, op.out_channels),
          "groups must divide the input and the output channels");
  require(op.rank >= 1 && op.rank <= 3, "a convolution has 1, 2 or 3 axes");
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = op.axes[i];
    require(i >= 3 - op.rank ? !axis.adaptive && axis == Axis::sliding(axis) : axis == Axis{},
            "a convolution's axes must come from Axis::sliding");
  }
  require_floating(op.x());
  require_floating(op.y());
}

Signature types(const Convolution& op, const Kernel& kernel) {
  const TensorType filter{op.weight().shape, op.dtype, kernel.weight_format};
  if (op.pass == weight) return {{op.y(), op.x()}, {filter}};
  return {{op.pass == forward ? op.x() : op.y(), packed_or(filter, kernel)},
          {op.pass == forward ? op.y() : op.x()}};
}

std::string words(const Convolution& op) {
  constexpr std::array passes{"", "data gradient of ", "weight gradient of "};
  return fmt::format("{}convolution ({}; {} groups) of {} to {}",
                     passes.at(static_cast<int>(op.pass)), describe(op.spatial_axes()), op.groups,
                     to_string(op.x()), to_string(op.y()));
}

Cost cost(const Convolution& op) {
  return {.multiply_adds =
              checked_mul(op.y().shape.elements(), op.weight().shape.elements() / op.out_channels)};
}

void place(Convolution& op, const Surroundings& around) {
  op.format = around.format;
  op.free_format = around.free_format;
}

/// The gradients of the forward pass's two inputs, or of the data pass's, which is its transpose.
Tensors gradients_of(const Convolution& op, const Backward& call) {
  const Tensor& dy = call.dy[0];
  const Tensor& first = call.kept[0];
  const bool is_forward = op.pass == forward;
  if (op.pass == weight) throw Unsupported(words(op) + " has no gradient");
  return {call.needs[0] ? convolve(op, is_forward ? data : forward, dy, call.kept[1]) : Tensor(),
          call.needs[1] ? convolve(op, weight, is_forward ? dy : first, is_forward ? first : dy)
                        : Tensor()};
}

/// Libraries refuse padding that is uneven, or as wide as the window, or a window wider than its
/// input. Very wide padding stays as it is, since it would not fit in memory.
bool gains_from_padding(const Convolution& op) {
  return std::ranges::any_of(op.axes,
                             [](const Axis& axis) {
                               return axis.before != axis.after || axis.before >= axis.span() ||
                                      axis.span() > axis.input;
                             }) &&
         std::ranges::all_of(
             op.axes, [](const Axis& axis) { return axis.before + axis.after <= axis.input + 64; });
}

/// Turns the padding of `op` into data: `x` gets it, or with a `sign` of -1 loses it again.
Tensor padded(const Tensor& x, const Convolution& op, int64_t sign = 1) {
  Shape before;
  Shape after;
  for (const Axis& axis : op.spatial_axes()) {
    before.push_back(sign * axis.before);
    after.push_back(sign * axis.after);
  }
  return pad(x, before, after);
}

Convolution without_padding(Convolution op) {
  for (Axis& axis : op.axes)
    axis.input += std::exchange(axis.before, 0) + std::exchange(axis.after, 0);
  return op;
}

TensorFunction in_parts(const Convolution& op, bool /*declined*/) {
  if (gains_from_padding(op)) {
    return [op](const Tensors& inputs) {
      const Tensor result = convolve(without_padding(op), op.pass,
                                     op.pass == forward ? padded(inputs[0], op) : inputs[0],
                                     op.pass == weight ? padded(inputs[1], op) : inputs[1]);
      return Tensors{op.pass == data ? padded(result, op, -1) : result};
    };
  }
  if (size_of(op.dtype) != 2) return nullptr;
  return [op](const Tensors& inputs) {
    return Tensors{
        convolve(op, op.pass, inputs[0].to(DType::f32), inputs[1].to(DType::f32)).to(op.dtype)};
  };
}

TensorFunction layer_in_parts(const ConvolutionLayer& op, bool /*declined*/) {
  return [op](Tensors inputs) {
    if (gains_from_padding(op.convolution)) {
      inputs[0] = padded(inputs[0], op.convolution);
      return perform(
          ConvolutionLayer{without_padding(op.convolution), op.bias, op.accumulate, op.activation},
          inputs, {op.convolution.y()});
    }
    Convolution wide = op.convolution;
    wide.dtype = at_least_f32(wide.dtype);
    const auto widened = [&](int i) {
      return i < 2 || op.bias ? inputs[i].to(wide.dtype) : Tensor();
    };
    // A 16-bit sum is rounded only after the bias, which may cancel most of it.
    const bool is_wide = wide.dtype == op.convolution.dtype;
    Tensor y = is_wide ? convolve(wide, forward, inputs[0], inputs[1])
                       : convolve(wide, widened(0), widened(1), widened(2));
    if (op.bias && is_wide) y = y + per_channel(inputs[2], y.shape().rank());
    if (op.accumulate) y = y + inputs.back();
    y = y.to(op.convolution.dtype);
    if (op.activation.empty()) return Tensors{y};
    return perform(Fused{y.shape(), 0, {{y.dtype()}}, {{y.dtype()}}, {}, op.activation}, {y},
                   {y.type()});
  };
}

/// Only layers without an activation or an accumulation are ever on a tape.
Pullback layer_gradient(const ConvolutionLayer& op, const Tensors& inputs,
                        const Tensors& /*outputs*/) {
  return {{inputs[0], inputs[1]}, [op](const Backward& call) {
            Shape channels(op.convolution.rank + 1, 1);
            channels[0] = op.convolution.out_channels;
            // First, so that the sum can join the kernel that makes dy.
            const Tensor of_bias = op.bias && call.needs[2]
                                       ? reshaped(sum_to(call.dy[0], channels), {channels[0]})
                                       : Tensor();
            Tensors gradients = gradients_of(op.convolution, call);
            gradients.push_back(of_bias);
            return gradients;
          }};
}

}  // namespace

const Rules<Convolution> Convolution::rules{
    .check = check,
    .signature = types,
    .words = words,
    .cost = cost,
    .place = place,
    .gradient = [](const Convolution& op, const Tensors& inputs,
                   const Tensors&) { return Pullback{inputs, std::bind_front(gradients_of, op)}; },
    .decomposition = in_parts};

const Rules<ConvolutionLayer> ConvolutionLayer::rules{
    .check =
        [](const ConvolutionLayer& op) {
          check(op.convolution);
          require(op.convolution.pass == forward, "a convolution layer is a forward pass");
          if (!op.activation.empty()) validate(op.activation_of(1));
        },
    .signature =
        [](const ConvolutionLayer& op, const Kernel& kernel) {
          Signature all = types(op.convolution, kernel);
          if (op.bias) all.inputs.push_back({{op.convolution.out_channels}, op.convolution.dtype});
          return all;
        },
    .words =
        [](const ConvolutionLayer& op) {
          std::string text = words(op.convolution) + (op.bias ? ", with a bias" : "") +
                             (op.accumulate ? ", with a sum" : "");
          if (op.activation.empty()) return text;
          return text + (op.has_relu() ? ", with ReLU" : ", with an activation");
        },
    .cost = [](const ConvolutionLayer& op) { return cost(op.convolution); },
    .place = [](ConvolutionLayer& op,
                const Surroundings& around) { place(op.convolution, around); },
    .gradient = layer_gradient,
    .decomposition = layer_in_parts};

const Rules<FrozenConvolution> FrozenConvolution::rules{
    .check =
        [](const FrozenConvolution& op) {
          validate(op.layer);
          for (const Shape& strides : {op.x_strides, op.y_strides})
            require(
                strides.rank() == op.layer.convolution.rank + 2 && std::ranges::min(strides) >= 0,
                "each axis of a view needs a stride that is not negative");
        },
    .signature =
        [](const FrozenConvolution& op, const Kernel& kernel) {
          Signature all = signature(op.layer, kernel);
          TensorType& x = all.inputs[0];
          const TensorType y = all.outputs[0];
          x = reach_of(x.shape, op.x_strides, x.dtype);
          all.outputs[0] = reach_of(y.shape, op.y_strides, y.dtype);
          if (op.layer.accumulate)
            all.inputs.push_back({y.shape, y.dtype, MemoryFormat::channels_last});
          return all;
        },
    .words = [](const FrozenConvolution& op) { return "frozen " + to_string(op.layer); },
    .cost = [](const FrozenConvolution& op) { return cost(op.layer.convolution); }};

TensorType Convolution::x() const {
  return typed(*this, {batch, in_channels}, &Axis::input, format);
}
TensorType Convolution::y() const {
  return typed(*this, {batch, out_channels}, &Axis::output, format);
}
TensorType Convolution::weight() const {
  return typed(*this, {out_channels, in_channels / groups}, &Axis::kernel,
               MemoryFormat::channels_first);
}

Fused ConvolutionLayer::activation_of(int64_t count) const {
  return {{count}, 0, {{convolution.dtype, {1}}}, {{convolution.dtype, {1}}}, {}, activation};
}

Tensor convolve(Convolution op, Convolution::Pass pass, const Tensor& first, const Tensor& second) {
  op.pass = pass;
  op.dtype = first.dtype();
  op.format = first.memory_format();
  check(op);
  return apply(op, {first, second}, types(op, {}).outputs)[0];
}

Tensor convolve(const Convolution& op, const Tensor& x, const Tensor& filter, const Tensor& bias) {
  check(op);
  return apply(ConvolutionLayer{op, bias.defined()},
               bias.defined() ? Tensors{x, filter, bias} : Tensors{x, filter}, {op.y()})[0];
}

Tensor per_channel(const Tensor& values, int rank) {
  Shape shape(std::max(rank - 1, 1), 1);
  shape[0] = values.shape().elements();
  return reshaped(values, shape);
}

}  // namespace tarn
