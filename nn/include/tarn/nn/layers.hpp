#pragma once

// Layers with PyTorch's fields, defaults and parameter names.

#include "tarn/nn/convolutions.hpp"
#include "tarn/nn/norms.hpp"

namespace tarn::nn {

class Linear;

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

class Embedding;

struct EmbeddingConfig {
  int64_t num_embeddings = 0;
  int64_t embedding_dim = 0;
  std::optional<int64_t> padding_idx{};

  static std::string type() { return "Embedding"; }
  Fields fields();
  TARN_CONFIG(EmbeddingConfig, Embedding)
};

/// Integers `[...]` to their rows, `[..., embedding_dim]`.
class Embedding final : public Layer<EmbeddingConfig> {
 public:
  explicit Embedding(const EmbeddingConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

/// torchvision's: in training, it drops the whole of a residual branch.
struct StochasticDepthConfig {
  double p = 0;
  /// "row" drops each instance on its own, and "batch" all of them together.
  std::string mode = "row";

  static std::string type() { return "StochasticDepth"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(StochasticDepthConfig, PlainLayer<StochasticDepthConfig>)
};

/// Outside training, it passes its input on.
struct DropoutConfig {
  double p = 0.5;
  bool inplace = false;

  static std::string type() { return "Dropout"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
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
using StochasticDepth = PlainLayer<StochasticDepthConfig>;
using Identity = PlainLayer<IdentityConfig>;

}  // namespace tarn::nn
