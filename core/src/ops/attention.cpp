#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/fused.hpp"
#include "core/src/ops/products.hpp"
#include "tarn/math.hpp"

namespace tarn {
namespace {

using AttentionPass = FusedAttention::Pass;

TensorType typed(const FusedAttention& op, int64_t positions, int64_t features, DType dtype) {
  return {{op.query[0], op.query[1], positions, features}, dtype};
}

void check(const FusedAttention& op) {
  require(op.query.rank() == 4 && op.query[3] >= 1 && op.keys >= 1 && size_of(op.dtype) == 2,
          "attention takes 16-bit tensors of 4 axes, with keys and features");
  require(op.strides.size() == op.inputs().size() + op.outputs().size() &&
              std::ranges::all_of(op.strides,
                                  [](const Shape& each) {
                                    return each.rank() == 4 && each[3] == 1 &&
                                           std::ranges::min(each) >= 0;
                                  }),
          "each tensor of attention needs 4 strides, with its features side by side");
}

Signature types(const FusedAttention& op, const Kernel& /*kernel*/) {
  Signature flat{op.inputs(), op.outputs()};
  auto strides = op.strides.begin();
  for (auto* list : {&flat.inputs, &flat.outputs}) {
    for (TensorType& type : *list) type = reach_of(type.shape, *strides++, type.dtype);
  }
  return flat;
}

Pullback gradient(const FusedAttention& op, const Tensors& inputs, const Tensors& outputs) {
  FusedAttention reverse = op;
  reverse.pass = AttentionPass::backward;
  return {{inputs[0], inputs[1], inputs[2], outputs[0], outputs.back()},
          [reverse](const Backward& call) {
            Tensors operands = call.kept;
            operands.push_back(call.dy[0]);
            return apply(reverse, operands, reverse.outputs());
          }};
}

/// In f32.
Tensor scores_of(const FusedAttention& op, const Tensor& query, const Tensor& key) {
  // In f16, the products could overflow before they are scaled.
  const bool scales_first = op.dtype == DType::f16;
  const Tensor products =
      matmul(scales_first ? query * op.scale : query, key.transpose(2, 3)).to(DType::f32);
  const Tensor scores = scales_first ? products : products * op.scale;
  return op.is_causal ? without_later_keys(scores) : scores;
}

Tensors forward_in_parts(const FusedAttention& op, const Tensors& inputs) {
  const Tensor scores = scores_of(op, inputs[0], inputs[1]);
  const Tensor largest = scores.max(3, keep_axes);
  const Tensor powers = exp(scores - largest);
  const Tensor total = powers.sum(3, keep_axes);
  Tensors outputs{matmul((powers * (1 / total)).to(op.dtype), inputs[2])};
  if (op.pass == AttentionPass::forward_and_save) outputs.push_back(largest + log(total));
  return outputs;
}

Tensors backward_in_parts(const FusedAttention& op, const Tensors& inputs) {
  const Tensor& dy = inputs[5];
  const Tensor weights = exp(scores_of(op, inputs[0], inputs[1]) - inputs[4]);
  const Tensor slopes = matmul(dy, inputs[2].transpose(2, 3)).to(DType::f32);
  const Tensor of_products =
      (weights * (slopes - (weights * slopes).sum(3, keep_axes)) * op.scale).to(op.dtype);
  return {matmul(of_products, inputs[1]), matmul(of_products.transpose(2, 3), inputs[0]),
          matmul(weights.to(op.dtype).transpose(2, 3), dy)};
}

}  // namespace

const Rules<FusedAttention> FusedAttention::rules{
    .check = check,
    .signature = types,
    .words =
        [](const FusedAttention& op) {
          constexpr std::array passes{"", "training ", "gradient of "};
          return fmt::format("{}{}attention of {} to {} values of {}",
                             passes.at(static_cast<int>(op.pass)), op.is_causal ? "causal " : "",
                             to_string(TensorType{op.query, op.dtype}), op.keys, op.value_features);
        },
    .cost =
        [](const FusedAttention& op) {
          return Cost{.multiply_adds = Shape{op.query[0], op.query[1], op.query[2], op.keys,
                                             op.query[3] + op.value_features}
                                           .elements()};
        },
    .gradient = gradient,
    .decomposition = [](const FusedAttention& op, bool) -> TensorFunction {
      return std::bind_front(
          op.pass == AttentionPass::backward ? backward_in_parts : forward_in_parts, op);
    }};

std::vector<TensorType> FusedAttention::inputs() const {
  std::vector all{TensorType{query, dtype}, typed(*this, keys, query[3], dtype),
                  typed(*this, keys, value_features, dtype)};
  const TensorType y = typed(*this, query[2], value_features, dtype);
  if (pass == AttentionPass::backward)
    all.insert(all.end(), {y, typed(*this, query[2], 1, DType::f32), y});
  return all;
}

std::vector<TensorType> FusedAttention::outputs() const {
  std::vector<TensorType> all = inputs();
  if (pass == AttentionPass::backward) return {all[0], all[1], all[2]};
  all = {typed(*this, query[2], value_features, dtype), typed(*this, query[2], 1, DType::f32)};
  all.resize(pass == AttentionPass::forward ? 1 : 2);
  return all;
}

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, double scale,
              bool is_causal) {
  const Tensors inputs{query, key, value};
  const FusedAttention op{query.shape(),
                          key.shape()[2],
                          value.shape()[3],
                          query.dtype(),
                          scale,
                          is_causal,
                          std::ranges::any_of(inputs, Tape::follows)
                              ? AttentionPass::forward_and_save
                              : AttentionPass::forward};
  return apply(op, inputs, op.outputs())[0];
}

Tensor without_later_keys(const Tensor& scores) {
  Shape key_less_query(scores.shape().size());
  key_less_query.end()[-2] = -1;
  key_less_query.back() = 1;
  return where(positions_in(scores, key_less_query) <= 0, scores, -INFINITY);
}

}  // namespace tarn
