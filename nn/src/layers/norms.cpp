#include "tarn/nn/norms.hpp"

#include <fmt/format.h>

#include "core/src/ops/convolution.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/functions/channel_norm.hpp"
#include "nn/src/layers/parameters.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

Field eps_field(double& eps) {
  return {.key = "eps", .member = &eps, .about = "Is added to the variance.", .least = 0};
}

Field affine_field(std::string_view key, bool& affine) {
  return {.key = key, .member = &affine, .about = "Has learned parameters."};
}

Field shape_field(Shape& shape) {
  return {.key = "normalized_shape",
          .member = &shape,
          .about = "The input's last axes.",
          .presence = Field::required,
          .least = 1};
}

Shape normalized_shape(Shape shape) {
  if (shape.empty()) throw InvalidArgument("normalized_shape needs at least one axis");
  return shape;
}

Tensor parameter_if(bool exists, const Module& module, std::string_view name) {
  return exists ? module.parameter(name) : Tensor();
}

}  // namespace

template <int Rank, bool PerInstance>
Fields ChannelNormConfig<Rank, PerInstance>::fields() {
  return {count_field("num_features", num_features, "The input's channels."),
          eps_field(eps),
          probability_field("momentum", momentum,
                            "How far a training step moves the running statistics."),
          affine_field("affine", affine),
          {.key = "track_running_stats",
           .member = &track_running_stats,
           .about = "Keeps running statistics, and uses them outside training.",
           .presence = Field::when_set}};
}

template <int Rank, bool PerInstance>
ChannelNorm<Rank, PerInstance>::ChannelNorm(const ChannelNormConfig<Rank, PerInstance>& config)
    : Layer<ChannelNormConfig<Rank, PerInstance>>(config) {
  const Shape shape{config.num_features};
  if (config.affine) {
    this->add_parameter(norm_parameter("weight", shape, 1));
    this->add_parameter(norm_parameter("bias", shape, 0));
  }
  if (config.track_running_stats) {
    this->add_parameter(norm_parameter("running_mean", shape, 0, false));
    this->add_parameter(norm_parameter("running_var", shape, 1, false));
  }
}

template <int Rank, bool PerInstance>
Tensor ChannelNorm<Rank, PerInstance>::compute(const Tensor& x) const {
  const auto& own = this->config();
  const int rank = x.shape().rank();
  if (PerInstance && rank == Rank + 1) return compute(x.unsqueeze(0)).squeeze(0);
  if ((rank != Rank + 2 && (Rank != 1 || rank != 2)) || x.shape()[1] != own.num_features) {
    constexpr std::array spatial{"L", "H, W", "D, H, W"};
    throw InvalidArgument(fmt::format("the input is {}, but must be [N, {}, {}]",
                                      to_string(x.shape()), own.num_features, spatial[Rank - 1]));
  }
  const Tensor weight = parameter_if(own.affine, *this, "weight");
  const Tensor bias = parameter_if(own.affine, *this, "bias");
  if (own.track_running_stats && !is_training())
    return batch_norm(x, this->parameter("running_mean"), this->parameter("running_var"), weight,
                      bias, own.eps);

  const ChannelNormalized result =
      normalize_channels(x, parameter_if(own.track_running_stats, *this, "running_mean"),
                         parameter_if(own.track_running_stats, *this, "running_var"), weight, bias,
                         {own.eps, own.momentum, PerInstance});
  if (own.track_running_stats && x.shape().elements() > 0) {
    this->update_statistic("running_mean", result.running_mean);
    this->update_statistic("running_var", result.running_variance);
  }
  return result.y;
}

template struct ChannelNormConfig<1, false>;
template class ChannelNorm<1, false>;
template struct ChannelNormConfig<2, false>;
template class ChannelNorm<2, false>;
template struct ChannelNormConfig<3, false>;
template class ChannelNorm<3, false>;
template struct ChannelNormConfig<1, true>;
template class ChannelNorm<1, true>;
template struct ChannelNormConfig<2, true>;
template class ChannelNorm<2, true>;
template struct ChannelNormConfig<3, true>;
template class ChannelNorm<3, true>;

Fields LayerNormConfig::fields() {
  return {shape_field(normalized_shape), eps_field(eps),
          affine_field("elementwise_affine", elementwise_affine), bias_field(bias)};
}

LayerNorm::LayerNorm(const LayerNormConfig& config) : Layer(config) {
  const Shape& shape = normalized_shape(config.normalized_shape);
  if (config.elementwise_affine) add_parameter(norm_parameter("weight", shape, 1));
  if (config.elementwise_affine && config.bias) add_parameter(norm_parameter("bias", shape, 0));
}

Tensor LayerNorm::compute(const Tensor& x) const {
  const bool affine = config().elementwise_affine;
  return layer_norm(x, config().normalized_shape, parameter_if(affine, *this, "weight"),
                    parameter_if(affine && config().bias, *this, "bias"), config().eps);
}

Fields LayerNorm2dConfig::fields() {
  return {count_field("normalized_shape", normalized_shape, "The input's channels."),
          eps_field(eps)};
}

LayerNorm2d::LayerNorm2d(const LayerNorm2dConfig& config) : Layer(config) {
  add_parameter(norm_parameter("weight", {config.normalized_shape}, 1));
  add_parameter(norm_parameter("bias", {config.normalized_shape}, 0));
}

Tensor LayerNorm2d::compute(const Tensor& x) const {
  if (x.shape().rank() != 4 || x.shape()[1] != config().normalized_shape)
    throw InvalidArgument(fmt::format("the input is {}, but must be [N, {}, H, W]",
                                      to_string(x.shape()), config().normalized_shape));
  return normalize(x, {1}, per_channel(parameter("weight"), 4), per_channel(parameter("bias"), 4),
                   config().eps)
      .y;
}

Fields RMSNormConfig::fields() {
  return {shape_field(normalized_shape),
          {.key = "eps",
           .member = &eps,
           .about = "Is added to the mean square. Without it: the machine epsilon of f32, or of "
                    "f64 for such an input.",
           .least = 0},
          affine_field("elementwise_affine", elementwise_affine)};
}

RMSNorm::RMSNorm(const RMSNormConfig& config) : Layer(config) {
  const Shape& shape = normalized_shape(config.normalized_shape);
  if (config.elementwise_affine) add_parameter(norm_parameter("weight", shape, 1));
}

Tensor RMSNorm::compute(const Tensor& x) const {
  return rms_norm(x, config().normalized_shape,
                  parameter_if(config().elementwise_affine, *this, "weight"),
                  config().eps.value_or(x.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23));
}

Fields GroupNormConfig::fields() {
  return {count_field("num_groups", num_groups, "How many groups the channels form."),
          count_field("num_channels", num_channels, "The input's channels."), eps_field(eps),
          affine_field("affine", affine)};
}

GroupNorm::GroupNorm(const GroupNormConfig& config) : Layer(config) {
  if (config.num_channels % config.num_groups != 0)
    throw InvalidArgument(fmt::format("num_groups is {}, but must divide num_channels ({})",
                                      config.num_groups, config.num_channels));
  if (!config.affine) return;
  add_parameter(norm_parameter("weight", {config.num_channels}, 1));
  add_parameter(norm_parameter("bias", {config.num_channels}, 0));
}

Tensor GroupNorm::compute(const Tensor& x) const {
  return group_norm(x, config().num_groups, parameter_if(config().affine, *this, "weight"),
                    parameter_if(config().affine, *this, "bias"), config().eps);
}

}  // namespace tarn::nn
