#include "tarn/nn/attention.hpp"

#include <fmt/format.h>

#include "core/src/graph/apply.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/layers/parameters.hpp"
#include "tarn/nn/functions.hpp"
#include "tarn/nn/layers.hpp"

namespace tarn::nn {
namespace {

Field batch_first_field(bool& batch_first) {
  return {.key = "batch_first",
          .member = &batch_first,
          .about = "Tensors are `[N, positions, features]`, and not `[positions, N, features]`."};
}

Field causal_field(bool& is_causal) {
  return {.key = "is_causal",
          .member = &is_causal,
          .about = "Each position attends only to itself and to earlier ones.",
          .presence = Field::when_set};
}

/// With undefined tensors for those that are left out.
Tensors up_to(std::size_t most, Tensors inputs) {
  if (inputs.empty() || inputs.size() > most)
    throw InvalidArgument(fmt::format("it takes 1 to {} inputs, but got {}", most, inputs.size()));
  inputs.resize(most);
  return inputs;
}

Parameter xavier_weight(std::string name, const Shape& shape) {
  Parameter weight = weight_of(shape, std::move(name));
  weight.initial = Distribution{0, std::sqrt(6 / static_cast<double>(shape[0] + shape[1]))};
  return weight;
}

/// What to add to the scores, from `[batch, keys]` or `[queries, keys]` or `[batch * heads,
/// queries, keys]`.
Tensor score_mask(const Tensor& padding, const Tensor& attention, const Shape& scores,
                  DType dtype) {
  const auto added = [&](std::string_view name, const Tensor& mask, const Shape& given,
                         const Shape& shape) {
    if (mask.shape() != given || (!is_floating(mask.dtype()) && mask.dtype() != DType::boolean))
      throw InvalidArgument(
          fmt::format("{} is {}, but must be {} of bools or floating-point numbers", name,
                      to_string(mask.type()), to_string(given)));
    return (is_floating(mask.dtype()) ? mask : where(mask, -INFINITY, 0)).to(dtype).reshape(shape);
  };
  const Shape pairs{scores[2], scores[3]};
  Tensor total;
  if (attention.defined()) {
    total =
        attention.shape().rank() == 3
            ? added("attn_mask", attention, {scores[0] * scores[1], scores[2], scores[3]}, scores)
            : added("attn_mask", attention, pairs, pairs);
  }
  if (!padding.defined()) return total;
  const Tensor keys =
      added("key_padding_mask", padding,
            padding.shape().rank() == 1 ? Shape{scores[3]} : Shape{scores[0], scores[3]},
            {-1, 1, 1, scores[3]});
  return total.defined() ? total + keys : keys;
}

bool has_one_projection(const MultiheadAttentionConfig& config) {
  return config.kdim.value_or(config.embed_dim) == config.embed_dim &&
         config.vdim.value_or(config.embed_dim) == config.embed_dim;
}

constexpr std::array projection_names{"q_proj_weight", "k_proj_weight", "v_proj_weight"};

}  // namespace

Fields MultiheadAttentionConfig::fields() {
  return {
      count_field("embed_dim", embed_dim, "The features of a query and of the output."),
      count_field("num_heads", num_heads, "How many heads share those features."),
      probability_field("dropout", dropout, "The probability of zeroing a weight, in training."),
      bias_field(bias),
      {.key = "add_bias_kv",
       .member = &add_bias_kv,
       .about = "Appends a learned key and value.",
       .presence = Field::when_set},
      {.key = "add_zero_attn",
       .member = &add_zero_attn,
       .about = "Appends a key and a value of zeros.",
       .presence = Field::when_set},
      {.key = "kdim",
       .member = &kdim,
       .about = "The features of a key, if not `embed_dim`.",
       .presence = Field::when_set,
       .least = 1},
      {.key = "vdim",
       .member = &vdim,
       .about = "The features of a value, if not `embed_dim`.",
       .presence = Field::when_set,
       .least = 1},
      batch_first_field(batch_first),
      {.key = "need_weights",
       .member = &need_weights,
       .about = "Gives the weights, averaged over the heads, as a second output.",
       .presence = Field::when_set},
      causal_field(is_causal)};
}

MultiheadAttention::MultiheadAttention(const MultiheadAttentionConfig& config) : Layer(config) {
  const int64_t width = config.embed_dim;
  if (width % config.num_heads != 0)
    throw InvalidArgument(
        fmt::format("num_heads is {}, but must divide embed_dim ({})", config.num_heads, width));
  if (has_one_projection(config)) {
    add_parameter(xavier_weight("in_proj_weight", {checked_mul(3, width), width}));
  } else {
    const std::array features{width, config.kdim.value_or(width), config.vdim.value_or(width)};
    for (const int i : {0, 1, 2})
      add_parameter(xavier_weight(projection_names[i], {width, features[i]}));
  }
  if (config.bias)
    add_parameter({.name = "in_proj_bias",
                   .value = Tensor::placeholder({{checked_mul(3, width)}}),
                   .spread = 0.1,
                   .initial = Distribution{}});
  for (const char* name : {"bias_k", "bias_v"}) {
    if (config.add_bias_kv)
      add_parameter({.name = name,
                     .value = Tensor::placeholder({{1, 1, width}}),
                     .initial = Distribution{0, 1 / std::sqrt(static_cast<double>(width)), true}});
  }
  Linear out = LinearConfig{width, width, config.bias}.init();
  out.each_parameter([](const std::string& path, Parameter& each) {
    if (path == "bias") each.initial = Distribution{};
  });
  add_child("out_proj", out);
}

Tensors MultiheadAttention::projected(const Tensors& given) const {
  const Shape widths(3, config().embed_dim);
  const Tensor bias = config().bias ? parameter("in_proj_bias") : Tensor();
  const bool is_joint = has_one_projection(config());
  if (is_joint && given[0].identity() == given[1].identity() &&
      given[0].identity() == given[2].identity())
    return split(linear(given[0], parameter("in_proj_weight"), bias), widths, -1);
  const Tensors weights = is_joint ? split(parameter("in_proj_weight"), widths, 0) : Tensors();
  const Tensors biases = config().bias ? split(bias, widths, 0) : Tensors(3);
  Tensors all;
  for (const int i : {0, 1, 2})
    all.push_back(
        linear(given[i], is_joint ? weights[i] : parameter(projection_names[i]), biases[i]));
  return all;
}

Tensor MultiheadAttention::in_heads(Tensor y, int which) const {
  const int64_t width = config().embed_dim;
  if (y.shape().rank() == 2)
    y = y.unsqueeze(0);
  else if (!config().batch_first)
    y = y.transpose(0, 1);
  const int64_t batch = y.shape()[0];
  if (which > 0 && config().add_bias_kv)
    y = concat({y, parameter(which == 1 ? "bias_k" : "bias_v").broadcast_to({batch, 1, width})}, 1);
  if (which > 0 && config().add_zero_attn) y = pad(y, {0, 0}, {1, 0});
  return reshaped(y, {batch, y.shape()[1], config().num_heads, width / config().num_heads})
      .transpose(1, 2);
}

Tensors MultiheadAttention::compute_all(const Tensors& inputs) const {
  Tensors given = up_to(5, inputs);
  for (const int i : {1, 2}) given[i] = given[i].defined() ? given[i] : given[i - 1];
  const int rank = given[0].shape().rank();
  if (rank < 2 || rank > 3 || given[1].shape().rank() != rank || given[2].shape().rank() != rank)
    throw InvalidArgument(
        fmt::format("the query is {}, but it, the key and the value must all have 3 axes, or all 2",
                    to_string(given[0].shape())));
  const Tensors projections = projected(given);
  const Tensor query = in_heads(projections[0], 0);
  const Tensor key = in_heads(projections[1], 1);
  const Tensor value = in_heads(projections[2], 2);
  const Shape& shape = query.shape();

  const int64_t appended = (config().add_bias_kv ? 1 : 0) + (config().add_zero_attn ? 1 : 0);
  if (appended > 0 && config().is_causal)
    throw InvalidArgument("is_causal would hide the appended keys; give a mask instead");
  Tensor mask = score_mask(
      given[3], given[4], {shape[0], shape[1], shape[2], key.shape()[2] - appended}, query.dtype());
  if (mask.defined()) mask = pad(mask, {0}, {appended});
  const AttentionOptions options{
      .mask = mask, .is_causal = config().is_causal, .dropout_p = config().dropout};
  const Tensor weights = config().need_weights ? attention_weights(query, key, options) : Tensor();
  const Tensor heads = weights.defined() ? matmul(weights, value)
                                         : scaled_dot_product_attention(query, key, value, options);

  Tensor mixed = reshaped(heads.transpose(1, 2), {shape[0], shape[2], config().embed_dim});
  if (rank == 2)
    mixed = mixed.squeeze(0);
  else if (!config().batch_first)
    mixed = mixed.transpose(0, 1);
  Tensors outputs{child("out_proj").forward(mixed)};
  if (config().need_weights) outputs.push_back(rank == 2 ? weights.mean({0, 1}) : weights.mean(1));
  return outputs;
}

Fields TransformerEncoderLayerConfig::fields() {
  return {count_field("d_model", d_model, "The features of the input and of the output."),
          count_field("nhead", nhead, "How many heads of attention there are."),
          {.key = "dim_feedforward",
           .member = &dim_feedforward,
           .about = "The features between the two linear layers.",
           .least = 1},
          probability_field("dropout", dropout, "The probability in each of its dropouts."),
          {.key = "activation",
           .member = &activation,
           .about = "Between the two linear layers.",
           .choices = {"relu", "gelu"}},
          {.key = "layer_norm_eps",
           .member = &layer_norm_eps,
           .about = "Is added to the variances.",
           .least = 0},
          batch_first_field(batch_first),
          {.key = "norm_first",
           .member = &norm_first,
           .about = "Normalises before each block, and not after its sum."},
          bias_field(bias),
          causal_field(is_causal)};
}

TransformerEncoderLayer::TransformerEncoderLayer(const TransformerEncoderLayerConfig& config)
    : Layer(config) {
  add_child("self_attn", MultiheadAttentionConfig{.embed_dim = config.d_model,
                                                  .num_heads = config.nhead,
                                                  .dropout = config.dropout,
                                                  .bias = config.bias,
                                                  .batch_first = config.batch_first,
                                                  .is_causal = config.is_causal}
                             .init());
  add_child("linear1", LinearConfig{config.d_model, config.dim_feedforward, config.bias}.init());
  add_child("linear2", LinearConfig{config.dim_feedforward, config.d_model, config.bias}.init());
  for (const char* name : {"norm1", "norm2"})
    add_child(name,
              LayerNormConfig{{config.d_model}, config.layer_norm_eps, true, config.bias}.init());
}

Tensors TransformerEncoderLayer::compute_all(const Tensors& inputs) const {
  const Tensors given = up_to(3, inputs);
  const double p = config().dropout;
  const auto residual = [&](const Tensor& x, std::string_view norm, const auto& block) {
    return config().norm_first ? x + dropout(block(child(norm).forward(x)), p)
                               : child(norm).forward(x + dropout(block(x), p));
  };
  const Tensor attended = residual(given[0], "norm1", [&](const Tensor& x) {
    return child("self_attn").forward_all({x, x, x, given[2], given[1]})[0];
  });
  return {residual(attended, "norm2", [&](const Tensor& x) {
    const Tensor hidden = child("linear1").forward(x);
    return child("linear2").forward(
        dropout(config().activation == "gelu" ? gelu(hidden) : relu(hidden), p));
  })};
}

}  // namespace tarn::nn
