#pragma once

// The layers that pooling lives among, with PyTorch's fields, defaults and parameter names.
// They run for inference.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

class Conv2d;
class BatchNorm2d;
class Linear;

struct Conv2dConfig {
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  Extents<2> kernel_size{};
  Extents<2> stride = 1;
  Padding padding{};
  Extents<2> dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  std::string padding_mode = "zeros";

  static std::string type() { return "Conv2d"; }
  Fields fields();
  TARN_CONFIG(Conv2dConfig, Conv2d)
};

/// `[N, in_channels, H, W]` to `[N, out_channels, H', W']`.
class Conv2d final : public Layer<Conv2dConfig> {
 public:
  explicit Conv2d(const Conv2dConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

struct BatchNorm2dConfig {
  int64_t num_features = 0;
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;

  static std::string type() { return "BatchNorm2d"; }
  Fields fields();
  TARN_CONFIG(BatchNorm2dConfig, BatchNorm2d)
};

/// Keeps the shape `[N, num_features, H, W]`.
class BatchNorm2d final : public Layer<BatchNorm2dConfig> {
 public:
  explicit BatchNorm2d(const BatchNorm2dConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

struct LinearConfig {
  int64_t in_features = 0;
  int64_t out_features = 0;
  bool bias = true;

  static std::string type() { return "Linear"; }
  Fields fields();
  TARN_CONFIG(LinearConfig, Linear)
};

/// `[..., in_features]` to `[..., out_features]`.
class Linear final : public Layer<LinearConfig> {
 public:
  explicit Linear(const LinearConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

/// Merges the axes from `start_dim` to `end_dim`.
struct FlattenConfig {
  int64_t start_dim = 1;
  int64_t end_dim = -1;

  static std::string type() { return "Flatten"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(FlattenConfig, PlainLayer<FlattenConfig>)
};

/// Passes its input on, as dropout does in inference.
struct DropoutConfig {
  double p = 0.5;
  bool inplace = false;

  static std::string type() { return "Dropout"; }
  Fields fields();
  static Tensor apply(const Tensor& x) { return x; }
  TARN_CONFIG(DropoutConfig, PlainLayer<DropoutConfig>)
};

struct IdentityConfig {
  static std::string type() { return "Identity"; }
  static Fields fields() { return {}; }
  static Tensor apply(const Tensor& x) { return x; }
  TARN_CONFIG(IdentityConfig, PlainLayer<IdentityConfig>)
};

using Flatten = PlainLayer<FlattenConfig>;
using Dropout = PlainLayer<DropoutConfig>;
using Identity = PlainLayer<IdentityConfig>;

}  // namespace tarn::nn
