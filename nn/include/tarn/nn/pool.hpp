#pragma once

// The pooling layers. docs/pooling.md defines their results.

#include "tarn/nn/pool_module.hpp"

namespace tarn::nn {

template <int Rank>
struct AvgPoolConfig {
  Extents<Rank> kernel_size{};
  Strides<Rank> strides = Strides<Rank>::following(kernel_size);
  Padding padding{};
  bool count_include_pad = true;
  bool ceil_mode = false;
  Extents<Rank> dilation = 1;
  std::optional<int64_t> divisor_override{};

  static constexpr int rank = Rank;
  static std::string type() { return "AvgPool" + std::to_string(Rank) + "d"; }
  Fields fields();
  Pooling resolve(const Shape& input) const;
  TARN_CONFIG(AvgPoolConfig, PoolLayer<AvgPoolConfig>)
};

template <int Rank>
struct MaxPoolConfig {
  Extents<Rank> kernel_size{};
  Strides<Rank> strides = Strides<Rank>::following(kernel_size);
  Padding padding{};
  Extents<Rank> dilation = 1;
  bool ceil_mode = false;

  static constexpr int rank = Rank;
  static std::string type() { return "MaxPool" + std::to_string(Rank) + "d"; }
  Fields fields();
  Pooling resolve(const Shape& input) const;
  TARN_CONFIG(MaxPoolConfig, PoolLayer<MaxPoolConfig>)
};

template <int Rank>
struct LpPoolConfig {
  Extents<Rank> kernel_size{};
  Strides<Rank> strides = Strides<Rank>::following(kernel_size);
  double p = 2;
  bool ceil_mode = false;
  Padding padding{};
  Extents<Rank> dilation = 1;

  static constexpr int rank = Rank;
  static std::string type() { return "LpPool" + std::to_string(Rank) + "d"; }
  Fields fields();
  Pooling resolve(const Shape& input) const;
  TARN_CONFIG(LpPoolConfig, PoolLayer<LpPoolConfig>)
};

template <int Rank, PoolKind Kind>
struct AdaptivePoolConfig {
  Extents<Rank> output_size{};

  static constexpr int rank = Rank;
  static std::string type() {
    return (Kind == PoolKind::max ? "AdaptiveMaxPool" : "AdaptiveAvgPool") + std::to_string(Rank) +
           "d";
  }
  Fields fields();
  Pooling resolve(const Shape& input) const;
  TARN_CONFIG(AdaptivePoolConfig, PoolLayer<AdaptivePoolConfig>)
};

template <int Rank, PoolKind Kind>
struct GlobalPoolConfig {
  static constexpr int rank = Rank;
  static std::string type() {
    return (Kind == PoolKind::max ? "GlobalMaxPool" : "GlobalAvgPool") + std::to_string(Rank) + "d";
  }
  Fields fields() { return {}; }
  Pooling resolve(const Shape& input) const {
    return AdaptivePoolConfig<Rank, Kind>{.output_size = 1}.resolve(input);
  }
  TARN_CONFIG(GlobalPoolConfig, PoolLayer<GlobalPoolConfig>)
};

using AvgPool1dConfig = AvgPoolConfig<1>;
using AvgPool2dConfig = AvgPoolConfig<2>;
using AvgPool3dConfig = AvgPoolConfig<3>;
using MaxPool1dConfig = MaxPoolConfig<1>;
using MaxPool2dConfig = MaxPoolConfig<2>;
using MaxPool3dConfig = MaxPoolConfig<3>;
using LpPool1dConfig = LpPoolConfig<1>;
using LpPool2dConfig = LpPoolConfig<2>;
using LpPool3dConfig = LpPoolConfig<3>;
using AdaptiveAvgPool1dConfig = AdaptivePoolConfig<1, PoolKind::average>;
using AdaptiveAvgPool2dConfig = AdaptivePoolConfig<2, PoolKind::average>;
using AdaptiveAvgPool3dConfig = AdaptivePoolConfig<3, PoolKind::average>;
using AdaptiveMaxPool1dConfig = AdaptivePoolConfig<1, PoolKind::max>;
using AdaptiveMaxPool2dConfig = AdaptivePoolConfig<2, PoolKind::max>;
using AdaptiveMaxPool3dConfig = AdaptivePoolConfig<3, PoolKind::max>;
using GlobalAvgPool1dConfig = GlobalPoolConfig<1, PoolKind::average>;
using GlobalAvgPool2dConfig = GlobalPoolConfig<2, PoolKind::average>;
using GlobalAvgPool3dConfig = GlobalPoolConfig<3, PoolKind::average>;
using GlobalMaxPool1dConfig = GlobalPoolConfig<1, PoolKind::max>;
using GlobalMaxPool2dConfig = GlobalPoolConfig<2, PoolKind::max>;
using GlobalMaxPool3dConfig = GlobalPoolConfig<3, PoolKind::max>;

using AvgPool1d = PoolLayer<AvgPool1dConfig>;
using AvgPool2d = PoolLayer<AvgPool2dConfig>;
using AvgPool3d = PoolLayer<AvgPool3dConfig>;
using MaxPool1d = PoolLayer<MaxPool1dConfig>;
using MaxPool2d = PoolLayer<MaxPool2dConfig>;
using MaxPool3d = PoolLayer<MaxPool3dConfig>;
using LpPool1d = PoolLayer<LpPool1dConfig>;
using LpPool2d = PoolLayer<LpPool2dConfig>;
using LpPool3d = PoolLayer<LpPool3dConfig>;
using AdaptiveAvgPool1d = PoolLayer<AdaptiveAvgPool1dConfig>;
using AdaptiveAvgPool2d = PoolLayer<AdaptiveAvgPool2dConfig>;
using AdaptiveAvgPool3d = PoolLayer<AdaptiveAvgPool3dConfig>;
using AdaptiveMaxPool1d = PoolLayer<AdaptiveMaxPool1dConfig>;
using AdaptiveMaxPool2d = PoolLayer<AdaptiveMaxPool2dConfig>;
using AdaptiveMaxPool3d = PoolLayer<AdaptiveMaxPool3dConfig>;
using GlobalAvgPool1d = PoolLayer<GlobalAvgPool1dConfig>;
using GlobalAvgPool2d = PoolLayer<GlobalAvgPool2dConfig>;
using GlobalAvgPool3d = PoolLayer<GlobalAvgPool3dConfig>;
using GlobalMaxPool1d = PoolLayer<GlobalMaxPool1dConfig>;
using GlobalMaxPool2d = PoolLayer<GlobalMaxPool2dConfig>;
using GlobalMaxPool3d = PoolLayer<GlobalMaxPool3dConfig>;

inline constexpr PoolFunction<AvgPool1dConfig> avg_pool1d;
inline constexpr PoolFunction<AvgPool2dConfig> avg_pool2d;
inline constexpr PoolFunction<AvgPool3dConfig> avg_pool3d;
inline constexpr PoolFunction<MaxPool1dConfig> max_pool1d;
inline constexpr PoolFunction<MaxPool2dConfig> max_pool2d;
inline constexpr PoolFunction<MaxPool3dConfig> max_pool3d;
inline constexpr PoolFunction<LpPool1dConfig> lp_pool1d;
inline constexpr PoolFunction<LpPool2dConfig> lp_pool2d;
inline constexpr PoolFunction<LpPool3dConfig> lp_pool3d;
inline constexpr PoolFunction<AdaptiveAvgPool1dConfig> adaptive_avg_pool1d;
inline constexpr PoolFunction<AdaptiveAvgPool2dConfig> adaptive_avg_pool2d;
inline constexpr PoolFunction<AdaptiveAvgPool3dConfig> adaptive_avg_pool3d;
inline constexpr PoolFunction<AdaptiveMaxPool1dConfig> adaptive_max_pool1d;
inline constexpr PoolFunction<AdaptiveMaxPool2dConfig> adaptive_max_pool2d;
inline constexpr PoolFunction<AdaptiveMaxPool3dConfig> adaptive_max_pool3d;
inline constexpr PoolFunction<GlobalAvgPool1dConfig> global_avg_pool1d;
inline constexpr PoolFunction<GlobalAvgPool2dConfig> global_avg_pool2d;
inline constexpr PoolFunction<GlobalAvgPool3dConfig> global_avg_pool3d;
inline constexpr PoolFunction<GlobalMaxPool1dConfig> global_max_pool1d;
inline constexpr PoolFunction<GlobalMaxPool2dConfig> global_max_pool2d;
inline constexpr PoolFunction<GlobalMaxPool3dConfig> global_max_pool3d;

}  // namespace tarn::nn
