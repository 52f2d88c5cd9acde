#pragma once

// Attention, with PyTorch's fields, defaults and parameters. As there, a bool mask is true where
// attending is forbidden, and any other is added to the scores.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

class MultiheadAttention;

struct MultiheadAttentionConfig {
  int64_t embed_dim = 0;
  int64_t num_heads = 0;
  double dropout = 0;
  bool bias = true;
  bool add_bias_kv = false;
  bool add_zero_attn = false;
  std::optional<int64_t> kdim{};
  std::optional<int64_t> vdim{};
  bool batch_first = false;
  // In PyTorch, these two are arguments of `forward`.
  bool need_weights = false;
  bool is_causal = false;

  static std::string type() { return "MultiheadAttention"; }
  Fields fields();
  TARN_CONFIG(MultiheadAttentionConfig, MultiheadAttention)
};

/// Its inputs are query, key, value, key_padding_mask and attn_mask. The key defaults to the query,
/// and the value to the key. With `need_weights`, a second output has the weights, averaged over
/// the heads.
class MultiheadAttention final : public Layer<MultiheadAttentionConfig, MultiModule> {
 public:
  explicit MultiheadAttention(const MultiheadAttentionConfig& config);

 private:
  /// The query, the key and the value, from the first three inputs.
  Tensors projected(const Tensors& given) const;
  /// One of those as `[batch, heads, positions, features]`.
  Tensor in_heads(Tensor y, int which) const;
  Tensors compute_all(const Tensors& inputs) const override;
};

class TransformerEncoderLayer;

struct TransformerEncoderLayerConfig {
  int64_t d_model = 0;
  int64_t nhead = 0;
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  /// "relu" or "gelu".
  std::string activation = "relu";
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
  /// In PyTorch, an argument of `forward`.
  bool is_causal = false;

  static std::string type() { return "TransformerEncoderLayer"; }
  Fields fields();
  TARN_CONFIG(TransformerEncoderLayerConfig, TransformerEncoderLayer)
};

/// Its inputs are src, and optionally src_mask and src_key_padding_mask.
class TransformerEncoderLayer final : public Layer<TransformerEncoderLayerConfig, MultiModule> {
 public:
  explicit TransformerEncoderLayer(const TransformerEncoderLayerConfig& config);

 private:
  Tensors compute_all(const Tensors& inputs) const override;
};

}  // namespace tarn::nn
