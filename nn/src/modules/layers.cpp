#include "tarn/nn/layers.hpp"

#include <fmt/format.h>

#include <cmath>

#include "nn/src/config/fields.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

Field count_field(std::string_view key, int64_t& count, std::string_view about) {
  return {.key = key, .member = &count, .about = about, .presence = Field::required, .least = 1};
}

Field bias_field(bool& bias) {
  return {.key = "bias", .member = &bias, .about = "Adds a learned bias."};
}

/// Random values of this spread keep a signal's variance.
Parameter weight_of(const Shape& shape) {
  const int64_t fan_in = Shape(shape.begin() + 1, shape.end()).elements();
  return {"weight", Tensor::placeholder({shape}), std::sqrt(3 / static_cast<double>(fan_in))};
}

Parameter bias_of(int64_t count) { return {"bias", Tensor::placeholder({{count}}), 0.1}; }

}  // namespace

Fields Conv2dConfig::fields() {
  return {count_field("in_channels", in_channels, "The input's channels."),
          count_field("out_channels", out_channels, "The output's channels."),
          kernel_size_field(kernel_size.values),
          {.key = "stride",
           .member = stride.values,
           .about = "The step from one window to the next.",
           .least = 1,
           .alias = "strides"},
          padding_field(padding, 2),
          dilation_field(dilation.values),
          {.key = "groups",
           .member = &groups,
           .about = "Splits the channels into separate convolutions.",
           .least = 1},
          bias_field(bias),
          {.key = "padding_mode",
           .member = &padding_mode,
           .about = "What the padding holds.",
           .presence = Field::when_set,
           .choices = {"zeros"}}};
}

Conv2d::Conv2d(const Conv2dConfig& config) : Layer(config) {
  if (config.in_channels % config.groups != 0 || config.out_channels % config.groups != 0) {
    throw InvalidArgument(
        fmt::format("groups is {}, but must divide in_channels ({}) and out_channels ({})",
                    config.groups, config.in_channels, config.out_channels));
  }
  add_parameter(weight_of({config.out_channels, config.in_channels / config.groups,
                           config.kernel_size[0], config.kernel_size[1]}));
  if (config.bias) add_parameter(bias_of(config.out_channels));
}

Tensor Conv2d::compute(const Tensor& x) const {
  return conv2d(x, parameter("weight"), config().bias ? parameter("bias") : Tensor(),
                {config().stride, config().padding, config().dilation, config().groups});
}

Fields BatchNorm2dConfig::fields() {
  return {count_field("num_features", num_features, "The input's channels."),
          {.key = "eps", .member = &eps, .about = "Is added to the variance.", .least = 0},
          {.key = "momentum",
           .member = &momentum,
           .about = "Has no effect in inference.",
           .least = 0,
           .most = 1},
          {.key = "affine", .member = &affine, .about = "Has a learned weight and bias."},
          {.key = "track_running_stats",
           .member = &track_running_stats,
           .about = "Must be true: inference uses stored statistics.",
           .presence = Field::when_set}};
}

BatchNorm2d::BatchNorm2d(const BatchNorm2dConfig& config) : Layer(config) {
  if (!config.track_running_stats)
    throw InvalidArgument("track_running_stats must be true: inference uses stored statistics");
  const auto add = [&](const char* name, double spread, double centre, bool learned) {
    add_parameter(
        {name, Tensor::placeholder({{config.num_features}}), spread, centre, learned, true});
  };
  if (config.affine) {
    add("weight", 0.5, 1, true);
    add("bias", 0.1, 0, true);
  }
  add("running_mean", 0.1, 0, false);
  add("running_var", 0.5, 1, false);
}

Tensor BatchNorm2d::compute(const Tensor& x) const {
  if (x.shape().rank() != 4 || x.shape()[1] != config().num_features) {
    throw InvalidArgument(fmt::format("the input is {}, but must be [N, {}, H, W]",
                                      to_string(x.shape()), config().num_features));
  }
  const auto affine = [&](std::string_view name) {
    return config().affine ? parameter(name) : Tensor();
  };
  return batch_norm(x, parameter("running_mean"), parameter("running_var"), affine("weight"),
                    affine("bias"), config().eps);
}

Fields LinearConfig::fields() {
  return {count_field("in_features", in_features, "The length of the input's last axis."),
          count_field("out_features", out_features, "The length of the output's last axis."),
          bias_field(bias)};
}

Linear::Linear(const LinearConfig& config) : Layer(config) {
  add_parameter(weight_of({config.out_features, config.in_features}));
  if (config.bias) add_parameter(bias_of(config.out_features));
}

Tensor Linear::compute(const Tensor& x) const {
  return linear(x, parameter("weight"), config().bias ? parameter("bias") : Tensor());
}

Fields FlattenConfig::fields() {
  return {{.key = "start_dim", .member = &start_dim, .about = "The first axis to merge."},
          {.key = "end_dim",
           .member = &end_dim,
           .about = "The last axis to merge; -1 is the input's last."}};
}

Tensor FlattenConfig::apply(const Tensor& x) const {
  Shape shape = x.shape();
  const auto first = shape.begin() + shape.resolve_axis(start_dim);
  const auto last = shape.begin() + shape.resolve_axis(end_dim);
  if (first > last)
    throw InvalidArgument(fmt::format("start_dim {} comes after end_dim {} in {}", start_dim,
                                      end_dim, to_string(shape)));
  *last = Shape(first, last + 1).elements();
  shape.erase(first, last);
  return reshape(x, shape);
}

Fields DropoutConfig::fields() {
  return {{.key = "p", .member = &p, .about = "Has no effect in inference.", .least = 0, .most = 1},
          inplace_field(inplace)};
}

}  // namespace tarn::nn
