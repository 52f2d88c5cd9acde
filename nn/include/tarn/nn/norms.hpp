#pragma once

// Norms, with PyTorch's fields, defaults and parameters. Their parameters stay f32 in a 16-bit
// model.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

template <int Rank, bool PerInstance>
class ChannelNorm;

template <int Rank, bool PerInstance>
struct ChannelNormConfig {
  int64_t num_features = 0;
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = !PerInstance;
  bool track_running_stats = !PerInstance;

  using Normalizer = ChannelNorm<Rank, PerInstance>;
  static std::string type() {
    return (PerInstance ? "InstanceNorm" : "BatchNorm") + std::to_string(Rank) + "d";
  }
  Fields fields();
  TARN_CONFIG(ChannelNormConfig, Normalizer)
};

/// Normalises each channel of `[N, num_features, ...]`, over the batch or within each instance. It
/// takes the input's statistics in training, and also outside it unless it tracks running ones.
template <int Rank, bool PerInstance>
class ChannelNorm final : public Layer<ChannelNormConfig<Rank, PerInstance>> {
 public:
  explicit ChannelNorm(const ChannelNormConfig<Rank, PerInstance>& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

using BatchNorm1dConfig = ChannelNormConfig<1, false>;
using BatchNorm2dConfig = ChannelNormConfig<2, false>;
using BatchNorm3dConfig = ChannelNormConfig<3, false>;
using BatchNorm1d = ChannelNorm<1, false>;
using BatchNorm2d = ChannelNorm<2, false>;
using BatchNorm3d = ChannelNorm<3, false>;
using InstanceNorm1dConfig = ChannelNormConfig<1, true>;
using InstanceNorm2dConfig = ChannelNormConfig<2, true>;
using InstanceNorm3dConfig = ChannelNormConfig<3, true>;
using InstanceNorm1d = ChannelNorm<1, true>;
using InstanceNorm2d = ChannelNorm<2, true>;
using InstanceNorm3d = ChannelNorm<3, true>;

class LayerNorm;

struct LayerNormConfig {
  Shape normalized_shape{};
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;

  static std::string type() { return "LayerNorm"; }
  Fields fields();
  TARN_CONFIG(LayerNormConfig, LayerNorm)
};

/// Normalises the last axes.
class LayerNorm final : public Layer<LayerNormConfig> {
 public:
  explicit LayerNorm(const LayerNormConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

class LayerNorm2d;

struct LayerNorm2dConfig {
  int64_t normalized_shape = 0;
  double eps = 1e-5;

  static std::string type() { return "LayerNorm2d"; }
  Fields fields();
  TARN_CONFIG(LayerNorm2dConfig, LayerNorm2d)
};

/// Normalises the channels of `[N, C, H, W]` at each pixel, as in torchvision's ConvNeXt.
class LayerNorm2d final : public Layer<LayerNorm2dConfig> {
 public:
  explicit LayerNorm2d(const LayerNorm2dConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

class RMSNorm;

struct RMSNormConfig {
  Shape normalized_shape{};
  std::optional<double> eps{};
  bool elementwise_affine = true;

  static std::string type() { return "RMSNorm"; }
  Fields fields();
  TARN_CONFIG(RMSNormConfig, RMSNorm)
};

/// Divides the last axes by their root mean square.
class RMSNorm final : public Layer<RMSNormConfig> {
 public:
  explicit RMSNorm(const RMSNormConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

class GroupNorm;

struct GroupNormConfig {
  int64_t num_groups = 0;
  int64_t num_channels = 0;
  double eps = 1e-5;
  bool affine = true;

  static std::string type() { return "GroupNorm"; }
  Fields fields();
  TARN_CONFIG(GroupNormConfig, GroupNorm)
};

/// Normalises each group of channels of `[N, num_channels, ...]` within each instance.
class GroupNorm final : public Layer<GroupNormConfig> {
 public:
  explicit GroupNorm(const GroupNormConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

}  // namespace tarn::nn
