#include "tarn/nn/tensor_layers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "nn/src/config/fields.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

Field dim_field(int64_t& dim) {
  return {.key = "dim", .member = &dim, .about = "The axis; -1 is the last."};
}

std::vector<int> axes_of(const Shape& given, const Tensor& x) {
  std::vector<int> axes;
  for (const int64_t axis : given) axes.push_back(x.shape().resolve_axis(axis));
  return axes;
}

void require_inputs(const Tensors& inputs, bool fit, std::string_view wanted) {
  if (!fit) throw InvalidArgument(fmt::format("it takes {}, but got {}", wanted, inputs.size()));
}

}  // namespace

template <Arithmetic Kind>
std::string ArithmeticConfig<Kind>::type() {
  return std::array{"Add", "Sub", "Mul", "Div"}.at(static_cast<std::size_t>(Kind));
}

template <Arithmetic Kind>
Fields ArithmeticConfig<Kind>::fields() {
  return {{.key = "value",
           .member = &value,
           .about = "A number that comes after the inputs.",
           .presence = Field::when_set}};
}

template <Arithmetic Kind>
Tensors ArithmeticConfig<Kind>::apply(const Tensors& inputs) const {
  require_inputs(inputs, inputs.size() >= (value ? 1U : 2U),
                 "two or more inputs, or one and a value");
  const auto combined = [](const Tensor& a, const Operand& b) {
    return Kind == Arithmetic::add   ? a + b
           : Kind == Arithmetic::sub ? a - b
           : Kind == Arithmetic::mul ? a * b
                                     : a / b;
  };
  const Tensor total = std::accumulate(inputs.begin() + 1, inputs.end(), inputs[0], combined);
  return {value ? combined(total, *value) : total};
}

template <Reducing Kind>
std::string ReductionConfig<Kind>::type() {
  return std::array{"Sum", "Mean", "Amax", "Amin", "Argmax"}.at(static_cast<std::size_t>(Kind));
}

template <Reducing Kind>
Fields ReductionConfig<Kind>::fields() {
  return {{.key = "dim", .member = &dim, .about = "The axes to reduce, or none for all of them."},
          {.key = "keepdim", .member = &keepdim, .about = "Keeps those axes, with a length of 1."}};
}

template <Reducing Kind>
Tensor ReductionConfig<Kind>::apply(const Tensor& x) const {
  constexpr std::array methods{&Tensor::sum, &Tensor::mean, &Tensor::max, &Tensor::min,
                               &Tensor::argmax};
  return (x.*methods.at(static_cast<std::size_t>(Kind)))(dim.empty() ? Axes() : axes_of(dim, x),
                                                         keepdim ? keep_axes : drop_axes);
}

template struct ArithmeticConfig<Arithmetic::add>;
template struct ArithmeticConfig<Arithmetic::sub>;
template struct ArithmeticConfig<Arithmetic::mul>;
template struct ArithmeticConfig<Arithmetic::div>;
template struct ReductionConfig<Reducing::sum>;
template struct ReductionConfig<Reducing::mean>;
template struct ReductionConfig<Reducing::amax>;
template struct ReductionConfig<Reducing::amin>;
template struct ReductionConfig<Reducing::argmax>;

Tensors MatMulConfig::apply(const Tensors& inputs) {
  require_inputs(inputs, inputs.size() == 2, "two inputs");
  return {matmul(inputs[0], inputs[1])};
}

Fields CatConfig::fields() {
  return {dim_field(dim),
          {.key = "broadcast",
           .member = &broadcast,
           .about = "Stretches the inputs' other axes to fit, as a class token needs.",
           .presence = Field::when_set}};
}

Tensors CatConfig::apply(const Tensors& inputs) const {
  if (!broadcast) return {concat(inputs, dim)};
  const auto with_length = [&](Shape shape, int64_t length) {
    shape[shape.resolve_axis(dim)] = length;
    return shape;
  };
  Shape common;
  for (const Tensor& input : inputs)
    common = tarn::broadcast(common, with_length(input.shape(), 1));
  Tensors parts;
  for (const Tensor& input : inputs)
    parts.push_back(
        input.broadcast_to(with_length(common, input.shape()[input.shape().resolve_axis(dim)])));
  return {concat(parts, dim)};
}

Fields SplitConfig::fields() {
  return {{.key = "sizes",
           .member = &sizes,
           .about = "The length of each output along the axis.",
           .presence = Field::required,
           .least = 0},
          dim_field(dim)};
}

Tensors SplitConfig::apply(const Tensors& inputs) const {
  require_inputs(inputs, inputs.size() == 1, "one input");
  return split(inputs[0], sizes, dim);
}

Fields ReshapeConfig::fields() {
  return {{.key = "shape",
           .member = &shape,
           .about = "A 0 keeps the input's extent at that position, and one -1 takes the rest.",
           .presence = Field::required,
           .least = -1}};
}

Tensor ReshapeConfig::apply(const Tensor& x) const {
  Shape extents = shape;
  for (int axis = 0; axis < extents.rank(); ++axis) {
    if (extents[axis] == 0) extents[axis] = x.shape()[x.shape().resolve_axis(axis)];
  }
  return x.reshape(extents);
}

Fields PermuteConfig::fields() {
  return {{.key = "dims",
           .member = &dims,
           .about = "The input's axes in their new order.",
           .presence = Field::required}};
}

Tensor PermuteConfig::apply(const Tensor& x) const { return x.permute(axes_of(dims, x)); }

Fields SelectConfig::fields() {
  return {dim_field(dim),
          {.key = "index",
           .member = &index,
           .about = "The position to keep; -1 is the last. The axis is dropped."}};
}

Tensor SelectConfig::apply(const Tensor& x) const {
  const int axis = x.shape().resolve_axis(dim);
  const int64_t length = x.shape()[axis];
  if (index < -length || index >= length)
    throw InvalidArgument(fmt::format("the index {} is out of range for axis {} of {}", index, axis,
                                      to_string(x.shape())));
  const int64_t position = index < 0 ? index + length : index;
  return x.slice(axis, position, position + 1).squeeze(axis);
}

Fields SliceConfig::fields() {
  return {dim_field(dim),
          {.key = "start",
           .member = &start,
           .about = "The first position; as in Python, a negative one counts from the end."},
          {.key = "end",
           .member = &end,
           .about = "The position to stop before, or none for the end of the axis."},
          {.key = "step", .member = &step, .about = "From one position to the next.", .least = 1}};
}

Tensor SliceConfig::apply(const Tensor& x) const {
  const int axis = x.shape().resolve_axis(dim);
  const int64_t length = x.shape()[axis];
  const auto within = [&](int64_t position) {
    return std::clamp<int64_t>(position < 0 ? position + length : position, 0, length);
  };
  return x.slice(axis, within(start), std::max(within(start), within(end.value_or(length))), step);
}

Fields CastConfig::fields() {
  return {{.key = "dtype",
           .member = &dtype,
           .about = "The output's type.",
           .presence = Field::required,
           .choices = {"f32", "f64", "f16", "bf16", "i32", "i64", "u8", "i8", "bool"}}};
}

Tensor CastConfig::apply(const Tensor& x) const { return x.to(parse_dtype(dtype)); }

Fields ParameterConfig::fields() {
  return {{.key = "shape",
           .member = &shape,
           .about = "Of the learned tensor, which has the layer's own path.",
           .presence = Field::required,
           .least = 1},
          {.key = "mean",
           .member = &mean,
           .about = "Of the normal distribution that training starts from."},
          {.key = "std", .member = &std, .about = "Its standard deviation.", .least = 0}};
}

FreeParameter::FreeParameter(const ParameterConfig& config) : Layer(config) {
  add_parameter({.name = "",
                 .value = Tensor::placeholder({config.shape}),
                 .spread = 0.5,
                 .centre = config.mean,
                 .initial = Distribution{config.mean, config.std, true}});
}

}  // namespace tarn::nn
