#pragma once

// The pooling layers. docs/pooling.md defines their results.

#include "tarn/nn/pool_module.hpp"

namespace tarn::nn {

namespace detail {
/// Such as "AdaptiveMaxPool2d".
std::string pool_type(std::string_view prefix, PoolKind kind, int rank);
}  // namespace detail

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
  static std::string type() { return detail::pool_type("", PoolKind::average, Rank); }
  Fields fields();
  Pooling resolve(const Shape& input) const;
  TARN_CONFIG(AvgPoolConfig, PoolLayer<AvgPoolConfig>)
};

/// Max or min pooling.
template <int Rank, PoolKind Kind>
struct ExtremePoolConfig {
  Extents<Rank> kernel_size{};
  Strides<Rank> strides = Strides<Rank>::following(kernel_size);
  Padding padding{};
  Extents<Rank> dilation = 1;
  bool ceil_mode = false;
  bool return_indices = false;

  static constexpr int rank = Rank;
  static std::string type() { return detail::pool_type("", Kind, Rank); }
  Fields fields();
  Pooling resolve(const Shape& input) const;
  TARN_CONFIG(ExtremePoolConfig, PoolLayer<ExtremePoolConfig>)
};

template <int Rank>
using MaxPoolConfig = ExtremePoolConfig<Rank, PoolKind::max>;
template <int Rank>
using MinPoolConfig = ExtremePoolConfig<Rank, PoolKind::min>;

template <int Rank>
struct LpPoolConfig {
  Extents<Rank> kernel_size{};
  Strides<Rank> strides = Strides<Rank>::following(kernel_size);
  double p = 2;
  bool ceil_mode = false;
  Padding padding{};
  Extents<Rank> dilation = 1;

  static constexpr int rank = Rank;
  static std::string type() { return detail::pool_type("", PoolKind::lp, Rank); }
  Fields fields();
  Pooling resolve(const Shape& input) const;
  TARN_CONFIG(LpPoolConfig, PoolLayer<LpPoolConfig>)
};

template <int Rank, PoolKind Kind>
struct AdaptivePoolConfig {
  /// An extent may be `keep_length`.
  Extents<Rank> output_size{};
  /// Not for averages.
  bool return_indices = false;

  static constexpr int rank = Rank;
  static std::string type() { return detail::pool_type("Adaptive", Kind, Rank); }
  Fields fields();
  Pooling resolve(const Shape& input) const;
  TARN_CONFIG(AdaptivePoolConfig, PoolLayer<AdaptivePoolConfig>)
};

template <int Rank, PoolKind Kind>
struct GlobalPoolConfig {
  /// Not for averages.
  bool return_indices = false;

  static constexpr int rank = Rank;
  static std::string type() { return detail::pool_type("Global", Kind, Rank); }
  Fields fields();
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
using MinPool1dConfig = MinPoolConfig<1>;
using MinPool2dConfig = MinPoolConfig<2>;
using MinPool3dConfig = MinPoolConfig<3>;
using LpPool1dConfig = LpPoolConfig<1>;
using LpPool2dConfig = LpPoolConfig<2>;
using LpPool3dConfig = LpPoolConfig<3>;
using AdaptiveAvgPool1dConfig = AdaptivePoolConfig<1, PoolKind::average>;
using AdaptiveAvgPool2dConfig = AdaptivePoolConfig<2, PoolKind::average>;
using AdaptiveAvgPool3dConfig = AdaptivePoolConfig<3, PoolKind::average>;
using AdaptiveMaxPool1dConfig = AdaptivePoolConfig<1, PoolKind::max>;
using AdaptiveMaxPool2dConfig = AdaptivePoolConfig<2, PoolKind::max>;
using AdaptiveMaxPool3dConfig = AdaptivePoolConfig<3, PoolKind::max>;
using AdaptiveMinPool1dConfig = AdaptivePoolConfig<1, PoolKind::min>;
using AdaptiveMinPool2dConfig = AdaptivePoolConfig<2, PoolKind::min>;
using AdaptiveMinPool3dConfig = AdaptivePoolConfig<3, PoolKind::min>;
using GlobalAvgPool1dConfig = GlobalPoolConfig<1, PoolKind::average>;
using GlobalAvgPool2dConfig = GlobalPoolConfig<2, PoolKind::average>;
using GlobalAvgPool3dConfig = GlobalPoolConfig<3, PoolKind::average>;
using GlobalMaxPool1dConfig = GlobalPoolConfig<1, PoolKind::max>;
using GlobalMaxPool2dConfig = GlobalPoolConfig<2, PoolKind::max>;
using GlobalMaxPool3dConfig = GlobalPoolConfig<3, PoolKind::max>;
using GlobalMinPool1dConfig = GlobalPoolConfig<1, PoolKind::min>;
using GlobalMinPool2dConfig = GlobalPoolConfig<2, PoolKind::min>;
using GlobalMinPool3dConfig = GlobalPoolConfig<3, PoolKind::min>;

using AvgPool1d = PoolLayer<AvgPool1dConfig>;
using AvgPool2d = PoolLayer<AvgPool2dConfig>;
using AvgPool3d = PoolLayer<AvgPool3dConfig>;
using MaxPool1d = PoolLayer<MaxPool1dConfig>;
using MaxPool2d = PoolLayer<MaxPool2dConfig>;
using MaxPool3d = PoolLayer<MaxPool3dConfig>;
using MinPool1d = PoolLayer<MinPool1dConfig>;
using MinPool2d = PoolLayer<MinPool2dConfig>;
using MinPool3d = PoolLayer<MinPool3dConfig>;
using LpPool1d = PoolLayer<LpPool1dConfig>;
using LpPool2d = PoolLayer<LpPool2dConfig>;
using LpPool3d = PoolLayer<LpPool3dConfig>;
using AdaptiveAvgPool1d = PoolLayer<AdaptiveAvgPool1dConfig>;
using AdaptiveAvgPool2d = PoolLayer<AdaptiveAvgPool2dConfig>;
using AdaptiveAvgPool3d = PoolLayer<AdaptiveAvgPool3dConfig>;
using AdaptiveMaxPool1d = PoolLayer<AdaptiveMaxPool1dConfig>;
using AdaptiveMaxPool2d = PoolLayer<AdaptiveMaxPool2dConfig>;
using AdaptiveMaxPool3d = PoolLayer<AdaptiveMaxPool3dConfig>;
using AdaptiveMinPool1d = PoolLayer<AdaptiveMinPool1dConfig>;
using AdaptiveMinPool2d = PoolLayer<AdaptiveMinPool2dConfig>;
using AdaptiveMinPool3d = PoolLayer<AdaptiveMinPool3dConfig>;
using GlobalAvgPool1d = PoolLayer<GlobalAvgPool1dConfig>;
using GlobalAvgPool2d = PoolLayer<GlobalAvgPool2dConfig>;
using GlobalAvgPool3d = PoolLayer<GlobalAvgPool3dConfig>;
using GlobalMaxPool1d = PoolLayer<GlobalMaxPool1dConfig>;
using GlobalMaxPool2d = PoolLayer<GlobalMaxPool2dConfig>;
using GlobalMaxPool3d = PoolLayer<GlobalMaxPool3dConfig>;
using GlobalMinPool1d = PoolLayer<GlobalMinPool1dConfig>;
using GlobalMinPool2d = PoolLayer<GlobalMinPool2dConfig>;
using GlobalMinPool3d = PoolLayer<GlobalMinPool3dConfig>;

inline constexpr PoolFunction<AvgPool1dConfig> avg_pool1d;
inline constexpr PoolFunction<AvgPool2dConfig> avg_pool2d;
inline constexpr PoolFunction<AvgPool3dConfig> avg_pool3d;
inline constexpr PoolFunction<MaxPool1dConfig> max_pool1d;
inline constexpr PoolFunction<MaxPool2dConfig> max_pool2d;
inline constexpr PoolFunction<MaxPool3dConfig> max_pool3d;
inline constexpr PoolFunction<MinPool1dConfig> min_pool1d;
inline constexpr PoolFunction<MinPool2dConfig> min_pool2d;
inline constexpr PoolFunction<MinPool3dConfig> min_pool3d;
inline constexpr PoolFunction<LpPool1dConfig> lp_pool1d;
inline constexpr PoolFunction<LpPool2dConfig> lp_pool2d;
inline constexpr PoolFunction<LpPool3dConfig> lp_pool3d;
inline constexpr PoolFunction<AdaptiveAvgPool1dConfig> adaptive_avg_pool1d;
inline constexpr PoolFunction<AdaptiveAvgPool2dConfig> adaptive_avg_pool2d;
inline constexpr PoolFunction<AdaptiveAvgPool3dConfig> adaptive_avg_pool3d;
inline constexpr PoolFunction<AdaptiveMaxPool1dConfig> adaptive_max_pool1d;
inline constexpr PoolFunction<AdaptiveMaxPool2dConfig> adaptive_max_pool2d;
inline constexpr PoolFunction<AdaptiveMaxPool3dConfig> adaptive_max_pool3d;
inline constexpr PoolFunction<AdaptiveMinPool1dConfig> adaptive_min_pool1d;
inline constexpr PoolFunction<AdaptiveMinPool2dConfig> adaptive_min_pool2d;
inline constexpr PoolFunction<AdaptiveMinPool3dConfig> adaptive_min_pool3d;
inline constexpr PoolFunction<GlobalAvgPool1dConfig> global_avg_pool1d;
inline constexpr PoolFunction<GlobalAvgPool2dConfig> global_avg_pool2d;
inline constexpr PoolFunction<GlobalAvgPool3dConfig> global_avg_pool3d;
inline constexpr PoolFunction<GlobalMaxPool1dConfig> global_max_pool1d;
inline constexpr PoolFunction<GlobalMaxPool2dConfig> global_max_pool2d;
inline constexpr PoolFunction<GlobalMaxPool3dConfig> global_max_pool3d;
inline constexpr PoolFunction<GlobalMinPool1dConfig> global_min_pool1d;
inline constexpr PoolFunction<GlobalMinPool2dConfig> global_min_pool2d;
inline constexpr PoolFunction<GlobalMinPool3dConfig> global_min_pool3d;

}  // namespace tarn::nn
