#pragma once

// Layers that pad or resize, with PyTorch's fields and defaults.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

enum class PadKind : std::uint8_t { constant, reflection, replication, circular, zero };

template <int Rank, PadKind Kind>
struct PadConfig {
  /// One amount, or two for each axis from the last back: left, right, top, bottom, front, back.
  Shape padding{};
  /// Only for constant padding.
  double value = 0;

  static std::string type();
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(PadConfig, PlainLayer<PadConfig>)
};

using ZeroPad1dConfig = PadConfig<1, PadKind::zero>;
using ZeroPad2dConfig = PadConfig<2, PadKind::zero>;
using ZeroPad3dConfig = PadConfig<3, PadKind::zero>;
using ZeroPad1d = PlainLayer<ZeroPad1dConfig>;
using ZeroPad2d = PlainLayer<ZeroPad2dConfig>;
using ZeroPad3d = PlainLayer<ZeroPad3dConfig>;
using ConstantPad1dConfig = PadConfig<1, PadKind::constant>;
using ConstantPad2dConfig = PadConfig<2, PadKind::constant>;
using ConstantPad3dConfig = PadConfig<3, PadKind::constant>;
using ConstantPad1d = PlainLayer<ConstantPad1dConfig>;
using ConstantPad2d = PlainLayer<ConstantPad2dConfig>;
using ConstantPad3d = PlainLayer<ConstantPad3dConfig>;
using ReflectionPad1dConfig = PadConfig<1, PadKind::reflection>;
using ReflectionPad2dConfig = PadConfig<2, PadKind::reflection>;
using ReflectionPad3dConfig = PadConfig<3, PadKind::reflection>;
using ReflectionPad1d = PlainLayer<ReflectionPad1dConfig>;
using ReflectionPad2d = PlainLayer<ReflectionPad2dConfig>;
using ReflectionPad3d = PlainLayer<ReflectionPad3dConfig>;
using ReplicationPad1dConfig = PadConfig<1, PadKind::replication>;
using ReplicationPad2dConfig = PadConfig<2, PadKind::replication>;
using ReplicationPad3dConfig = PadConfig<3, PadKind::replication>;
using ReplicationPad1d = PlainLayer<ReplicationPad1dConfig>;
using ReplicationPad2d = PlainLayer<ReplicationPad2dConfig>;
using ReplicationPad3d = PlainLayer<ReplicationPad3dConfig>;
using CircularPad1dConfig = PadConfig<1, PadKind::circular>;
using CircularPad2dConfig = PadConfig<2, PadKind::circular>;
using CircularPad3dConfig = PadConfig<3, PadKind::circular>;
using CircularPad1d = PlainLayer<CircularPad1dConfig>;
using CircularPad2d = PlainLayer<CircularPad2dConfig>;
using CircularPad3d = PlainLayer<CircularPad3dConfig>;

/// Resizes all but the first two axes.
struct UpsampleConfig {
  /// Give one of these two, with one value or with one for each spatial axis.
  Shape size{};
  std::vector<double> scale_factor{};
  std::string mode = "nearest";
  bool align_corners = false;
  bool recompute_scale_factor = false;

  static std::string type() { return "Upsample"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(UpsampleConfig, PlainLayer<UpsampleConfig>)
};

struct PixelShuffleConfig {
  int64_t upscale_factor = 0;

  static std::string type() { return "PixelShuffle"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(PixelShuffleConfig, PlainLayer<PixelShuffleConfig>)
};

using Upsample = PlainLayer<UpsampleConfig>;
using PixelShuffle = PlainLayer<PixelShuffleConfig>;

}  // namespace tarn::nn
