#include <fmt/format.h>

#include <cmath>

#include "core/src/graph/apply.hpp"
#include "nn/src/functions/softmax.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

enum AttentionInput : std::uint8_t { query, key, value, mask, past_key, past_value, valid_keys };

/// As `[batch, heads, positions, features]`.
Tensor by_head(const Call& call, AttentionInput input) {
  const Shape& shape = call.shape(input);
  if (shape.rank() == 4) return call[input];
  const int64_t heads = call.integer(input == query ? "q_num_heads" : "kv_num_heads");
  if (shape.rank() != 3 || heads < 1 || shape[2] % heads != 0)
    throw InvalidArgument(fmt::format("{} does not hold {} heads", to_string(shape), heads));
  return reshaped(call[input], {shape[0], shape[1], heads, shape[2] / heads}).transpose(1, 2);
}

/// Several heads of queries may share one of keys and values.
Tensor repeated(const Tensor& x, int64_t heads) {
  const Shape& shape = x.shape();
  if (shape[1] == heads) return x;
  if (shape[1] == 0 || heads % shape[1] != 0)
    throw InvalidArgument(fmt::format("{} heads cannot share {}", heads, shape[1]));
  return reshaped(
      x.unsqueeze(2).broadcast_to({shape[0], shape[1], heads / shape[1], shape[2], shape[3]}),
      {shape[0], heads, shape[2], shape[3]});
}

/// Where causality, a window and a count of valid keys let a query attend. It may be undefined.
Tensor allowed_keys(const Call& call, int64_t queries, int64_t keys) {
  const int64_t left = call.integer("left_window_size");
  const int64_t right = call.flag("is_causal") ? 0 : call.integer("right_window_size");
  if (left < 0 && right < 0 && !call.has(valid_keys)) return {};
  const Tensor positions = call.constant(counting(keys));
  const Tensor valid = call.has(valid_keys) ? call[valid_keys].reshape({-1, 1, 1, 1}) : Tensor();
  // The queries are the last positions so far.
  Tensor ahead = positions - call.constant(counting(queries, 1));
  if (call.has(past_key))
    ahead = ahead - call.shape(past_key)[2];
  else if (valid.defined())
    ahead = ahead - (valid - queries);
  const Tensor near =
      (ahead >= (left < 0 ? INT64_MIN : -left)) & (ahead <= (right < 0 ? INT64_MAX : right));
  return valid.defined() ? near & (positions < valid) : near;
}

/// All that is added to the scores. It may be undefined.
Tensor bias_of(const Call& call, const Tensor& queries, int64_t keys) {
  Tensor bias = call.optional(mask);
  if (bias.defined()) {
    bias =
        (bias.dtype() == DType::boolean ? where(bias, 0.0, -HUGE_VAL) : bias).to(queries.dtype());
    const int64_t given = bias.shape()[bias.shape().resolve_axis(-1)];
    bias = pad(bias, {0}, {keys - given}, PadMode::constant, -HUGE_VAL);
  }
  const Tensor allowed = allowed_keys(call, queries.shape()[2], keys);
  if (!allowed.defined()) return bias;
  return where(allowed, bias.defined() ? Operand(bias) : 0.0, -HUGE_VAL).to(queries.dtype());
}

Results attention(const Call& call) {
  const auto with_past = [&](AttentionInput past, AttentionInput fresh) {
    return call.has(past) ? concat({call[past], by_head(call, fresh)}, 2) : by_head(call, fresh);
  };
  const Tensor queries = by_head(call, query);
  Tensors results{{}, with_past(past_key, key), with_past(past_value, value)};
  const Tensor keys = repeated(results[1], queries.shape()[1]);
  const Tensor values = repeated(results[2], queries.shape()[1]).to(queries.dtype());
  const Tensor bias = bias_of(call, queries, keys.shape()[2]);
  const double scale = call.has("scale") ? call.real("scale") : 1 / std::sqrt(queries.shape()[3]);
  const double cap = call.real("softcap");
  Tensor y;
  if (cap == 0 && !call.wants(3)) {
    y = scaled_dot_product_attention(queries, keys, values, {.mask = bias, .scale = scale});
  } else {
    Tensors stages{matmul(queries * scale, keys.transpose(2, 3))};
    stages.push_back(cap == 0 ? stages[0] : tanh(stages[0] / cap) * cap);
    stages.push_back(bias.defined() ? stages[1] + bias : stages[1]);
    stages.push_back(softmax_along(stages[2], 3, true));
    y = matmul(stages[3], values);
    // Until onnx 1.21, 1 meant the scores with their bias. Without a cap it can mean nothing else.
    const int stage = Shape(stages.size()).resolve_axis(call.integer("qk_matmul_output_mode"));
    results.push_back(stages[stage == 1 && cap == 0 ? 2 : stage]);
  }
  const Shape& shape = y.shape();
  results[0] = call.shape(query).rank() == 4
                   ? y
                   : reshaped(y.transpose(1, 2), {shape[0], shape[2], shape[1] * shape[3]});
  return results;
}

}  // namespace

Operators attention_operators() {
  return {{"Attention",
           "xxxxxxx",
           attention,
           {{"is_causal", 0},
            {"kv_num_heads"},
            {"q_num_heads"},
            {"qk_matmul_output_mode", 0},
            {"scale"},
            {"softcap", 0.0},
            {"softmax_precision"},
            {"left_window_size", -1},
            {"right_window_size", -1}}}};
}

}  // namespace tarn::nn::onnx
