#include "core/src/ops/rules.hpp"

#include <fmt/format.h>

namespace tarn {

void validate(const Op& op) {
  std::visit([](const auto& some) { some.rules.check(some); }, op);
}

bool is_empty(const Op& op) {
  const auto* copy = std::get_if<Copy>(&op);
  return (copy != nullptr ? copy->shape : signature(op, {}).outputs.front().shape).elements() == 0;
}

Signature signature(const Op& op, const Kernel& kernel) {
  return std::visit([&](const auto& some) { return some.rules.signature(some, kernel); }, op);
}

std::string to_string(const Op& op) {
  return std::visit([](const auto& some) { return some.rules.words(some); }, op);
}

Cost cost_of(const Op& op) {
  return std::visit(
      [](const auto& some) { return some.rules.cost ? some.rules.cost(some) : Cost{}; }, op);
}

Leeway* leeway_of(Op& op) {
  return std::visit(Overloaded{[](ConvolutionLayer& layer) { return &layer.convolution.leeway; },
                               [](MatmulLayer& layer) { return &layer.product.leeway; },
                               [](auto& other) -> Leeway* {
                                 if constexpr (requires { other.leeway; }) return &other.leeway;
                                 return nullptr;
                               }},
                    op);
}

Op placed(Op op, const Surroundings& around) {
  std::visit(
      [&](auto& some) {
        if (some.rules.place) some.rules.place(some, around);
      },
      op);
  return op;
}

Pullback pullback_of(const Op& op, const Tensors& inputs, const Tensors& outputs) {
  return std::visit(
      [&](const auto& some) -> Pullback {
        if (some.rules.gradient) return some.rules.gradient(some, inputs, outputs);
        return {{}, [op](const Backward&) -> Tensors {
                  throw Unsupported(to_string(op) + " has no gradient");
                }};
      },
      op);
}

TensorFunction decomposition_of(const Op& op, bool declined) {
  return std::visit(
      [&](const auto& some) {
        return some.rules.decomposition ? some.rules.decomposition(some, declined) : nullptr;
      },
      op);
}

void require(bool holds, std::string_view rule) {
  if (!holds) throw InvalidArgument(std::string(rule));
}

void require_floating(const TensorType& type) {
  if (!is_floating(type.dtype)) {
    throw InvalidArgument(
        fmt::format("the input is {}, but must be f32, f64, f16 or bf16", to_string(type.dtype)));
  }
  type.bytes();
}

void check_axis(const Axis& axis) {
  const bool normalised = axis.adaptive
                              ? axis == Axis::bins(axis.input, axis.output)
                              : axis.output >= 1 && axis.output <= Axis::sliding(axis, true).output;
  require(normalised, "an axis must come from Axis::sliding or Axis::bins");
}

std::string describe(std::span<const Axis> axes) {
  std::string text;
  for (const Axis& axis : axes) {
    if (!text.empty()) text += "; ";
    text += axis.adaptive ? fmt::format("{} bins", axis.output)
                          : fmt::format("k{} s{} d{} p{},{} to {}", axis.kernel, axis.stride,
                                        axis.dilation, axis.before, axis.after, axis.output);
  }
  return text;
}

TensorType reach_of(const Shape& shape, const Shape& strides, DType dtype) {
  int64_t last = 0;
  for (int axis = 0; axis < shape.rank(); ++axis)
    last = checked_add(last, checked_mul(shape[axis] - 1, std::abs(strides[axis])));
  return {{shape.elements() == 0 ? 0 : last + 1}, dtype};
}

}  // namespace tarn
