#include "tarn/nn/layers.hpp"

#include <fmt/format.h>

#include <numeric>

#include "nn/src/config/fields.hpp"
#include "nn/src/layers/parameters.hpp"
#include "tarn/autodiff.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {

Fields LinearConfig::fields() {
  return {count_field("in_features", in_features, "The length of the input's last axis."),
          count_field("out_features", out_features, "The length of the output's last axis."),
          bias_field(bias)};
}

Linear::Linear(const LinearConfig& config) : Layer(config) {
  const Shape shape{config.out_features, config.in_features};
  add_parameter(weight_of(shape));
  if (config.bias) add_parameter(bias_of(config.out_features, shape));
}

Tensor Linear::compute(const Tensor& x) const {
  return linear(x, parameter("weight"), config().bias ? parameter("bias") : Tensor());
}

Fields FlattenConfig::fields() {
  return {{.key = "start_dim", .member = &start_dim, .about = "The first axis to merge."},
          {.key = "end_dim",
           .member = &end_dim,
           .about = "The last axis to merge; -1 is the input's last."}};
}

Tensor FlattenConfig::apply(const Tensor& x) const {
  Shape shape = x.shape();
  const auto first = shape.begin() + shape.resolve_axis(start_dim);
  const auto last = shape.begin() + shape.resolve_axis(end_dim);
  if (first > last)
    throw InvalidArgument(fmt::format("start_dim {} comes after end_dim {} in {}", start_dim,
                                      end_dim, to_string(shape)));
  *last = Shape(first, last + 1).elements();
  shape.erase(first, last);
  return reshape(x, shape);
}

Fields EmbeddingConfig::fields() {
  return {count_field("num_embeddings", num_embeddings, "How many rows there are."),
          count_field("embedding_dim", embedding_dim, "The length of each."),
          {.key = "padding_idx",
           .member = &padding_idx,
           .about = "A row that starts at 0 and gets no gradient.",
           .presence = Field::when_set}};
}

Embedding::Embedding(const EmbeddingConfig& config) : Layer(config) {
  std::optional<int64_t> padding = config.padding_idx;
  if (padding && (*padding < -config.num_embeddings || *padding >= config.num_embeddings))
    throw InvalidArgument(
        fmt::format("padding_idx is {}, but there are {} rows", *padding, config.num_embeddings));
  if (padding && *padding < 0) *padding += config.num_embeddings;
  add_parameter({.name = "weight",
                 .value = Tensor::placeholder({{config.num_embeddings, config.embedding_dim}}),
                 .initial = Distribution{0, 1, true},
                 .zero_row = padding});
}

Tensor Embedding::compute(const Tensor& x) const {
  Tensor rows = embedding(x, parameter("weight"));
  const std::optional<int64_t> padding = config().padding_idx;
  if (!padding) return rows;
  return where((x == (*padding < 0 ? *padding + config().num_embeddings : *padding)).unsqueeze(-1),
               stop_gradient(rows), rows);
}

Fields StochasticDepthConfig::fields() {
  return {probability_field("p", p, "The probability of dropping, in training."),
          {.key = "mode",
           .member = &mode,
           .about = "Drops each instance on its own, or the whole batch.",
           .choices = {"row", "batch"}}};
}

Tensor StochasticDepthConfig::apply(const Tensor& x) const {
  const int own = mode == "row" ? std::min(x.shape().rank(), 1) : 0;
  std::vector<int> shared(x.shape().rank() - own);
  std::iota(shared.begin(), shared.end(), own);
  return dropout(x, p, shared);
}

Fields DropoutConfig::fields() {
  return {probability_field("p", p, "The probability of zeroing an element, in training."),
          inplace_field(inplace)};
}

Tensor DropoutConfig::apply(const Tensor& x) const { return dropout(x, p); }

}  // namespace tarn::nn
