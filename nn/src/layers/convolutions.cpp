#include "tarn/nn/convolutions.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "nn/src/config/fields.hpp"
#include "nn/src/layers/parameters.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

/// In the order of PadMode.
const std::vector<std::string> padding_modes{"zeros", "reflect", "replicate", "circular"};

/// `middle` are the fields between the stride and the padding mode.
Fields convolution_fields(auto& config, const Fields& middle,
                          const std::vector<std::string>& modes) {
  Fields fields{count_field("in_channels", config.in_channels, "The input's channels."),
                count_field("out_channels", config.out_channels, "The output's channels."),
                kernel_size_field(config.kernel_size.values),
                {.key = "stride",
                 .member = config.stride.values,
                 .about = "The step from one window to the next.",
                 .least = 1,
                 .alias = "strides"}};
  fields.insert(fields.end(), middle.begin(), middle.end());
  fields.insert(fields.end(), {dilation_field(config.dilation.values),
                               {.key = "groups",
                                .member = &config.groups,
                                .about = "Splits the channels into separate convolutions.",
                                .least = 1},
                               bias_field(config.bias),
                               {.key = "padding_mode",
                                .member = &config.padding_mode,
                                .about = "What the padding holds.",
                                .presence = Field::when_set,
                                .choices = modes}});
  return fields;
}

/// `[first, second / groups, kernel...]`.
Shape weight_shape(const auto& config, int64_t first, int64_t second) {
  if (config.in_channels % config.groups != 0 || config.out_channels % config.groups != 0) {
    throw InvalidArgument(
        fmt::format("groups is {}, but must divide in_channels ({}) and out_channels ({})",
                    config.groups, config.in_channels, config.out_channels));
  }
  Shape shape{first, second / config.groups};
  shape.insert(shape.end(), config.kernel_size.values.begin(), config.kernel_size.values.end());
  return shape;
}

}  // namespace

template <int Rank>
Fields ConvConfig<Rank>::fields() {
  return convolution_fields(*this, {padding_field(padding, Rank)}, padding_modes);
}

template <int Rank>
Conv<Rank>::Conv(const ConvConfig<Rank>& config) : Layer<ConvConfig<Rank>>(config) {
  const Shape shape = weight_shape(config, config.out_channels, config.in_channels);
  this->add_parameter(weight_of(shape));
  if (config.bias) this->add_parameter(bias_of(config.out_channels, shape));
}

template <int Rank>
Tensor Conv<Rank>::compute(const Tensor& x) const {
  const ConvConfig<Rank>& own = this->config();
  const auto mode = static_cast<PadMode>(std::ranges::find(padding_modes, own.padding_mode) -
                                         padding_modes.begin());
  return conv<Rank>(x, this->parameter("weight"), own.bias ? this->parameter("bias") : Tensor(),
                    {own.stride, own.padding, own.dilation, own.groups, mode});
}

template <int Rank>
Fields ConvTransposeConfig<Rank>::fields() {
  return convolution_fields(*this,
                            {{.key = "padding",
                              .member = padding.values,
                              .about = "The cells cropped from both ends of the output.",
                              .least = 0},
                             {.key = "output_padding",
                              .member = output_padding.values,
                              .about = "The cells added at the output's far end.",
                              .least = 0}},
                            {"zeros"});
}

template <int Rank>
ConvTranspose<Rank>::ConvTranspose(const ConvTransposeConfig<Rank>& config)
    : Layer<ConvTransposeConfig<Rank>>(config) {
  const Shape shape = weight_shape(config, config.in_channels, config.out_channels);
  this->add_parameter(weight_of(shape));
  if (config.bias) this->add_parameter(bias_of(config.out_channels, shape));
}

template <int Rank>
Tensor ConvTranspose<Rank>::compute(const Tensor& x) const {
  const ConvTransposeConfig<Rank>& own = this->config();
  return conv_transpose<Rank>(
      x, this->parameter("weight"), own.bias ? this->parameter("bias") : Tensor(),
      {own.stride, own.padding, own.output_padding, own.groups, own.dilation});
}

template struct ConvConfig<1>;
template class Conv<1>;
template struct ConvConfig<2>;
template class Conv<2>;
template struct ConvConfig<3>;
template class Conv<3>;
template struct ConvTransposeConfig<1>;
template class ConvTranspose<1>;
template struct ConvTransposeConfig<2>;
template class ConvTranspose<2>;
template struct ConvTransposeConfig<3>;
template class ConvTranspose<3>;

}  // namespace tarn::nn
