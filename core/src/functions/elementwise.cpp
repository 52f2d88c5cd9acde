// Each of these is a Fused program of one instruction.

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/fused.hpp"
#include "tarn/math.hpp"

namespace tarn {
namespace {

int kind_of(DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }

DType common_type(const Operand& a, const Operand& b) {
  if (a.kind && b.kind) return promote(*a.kind, *b.kind);
  if (!a.kind && !b.kind) return promote(a.tensor.dtype(), b.tensor.dtype());
  const DType number = a.kind.value_or(b.kind.value_or(DType::f32));
  const DType tensor = (a.kind ? b : a).tensor.dtype();
  return kind_of(number) > kind_of(tensor) ? number : tensor;
}

DType floating(DType dtype) { return is_floating(dtype) ? dtype : DType::f32; }

/// Arithmetic keeps a number in f32, but it is compared and chosen as a tensor would hold it.
Instruction constant(const Operand& operand, DType dtype, Opcode user) {
  if (!is_floating(dtype)) return {Opcode::constant, dtype, {}, operand.number.integer};
  const bool is_held = user >= Opcode::maximum;
  const Number rounded =
      evaluate({Opcode::cast, is_held ? dtype : at_least_f32(dtype)}, DType::f64, operand.number);
  return {Opcode::constant, dtype, {}, std::bit_cast<int64_t>(rounded.real)};
}

/// The arguments are converted to `dtype`, but for the condition of a `select`.
Tensor compute(Opcode code, DType dtype, DType result,
               std::initializer_list<const Operand*> arguments) {
  Fused op{.domain = {}, .outputs = {{result}}};
  op.program.reserve(arguments.size() + 2);
  Tensors inputs;
  for (const Operand* argument : arguments) {
    if (argument->kind) {
      op.add(constant(*argument, dtype, code));
      continue;
    }
    const DType own = code == Opcode::select && op.program.empty() ? DType::boolean : dtype;
    op.add({Opcode::load, own, {}, std::ssize(inputs)});
    op.inputs.push_back({own});
    op.domain = broadcast(op.domain, inputs.emplace_back(argument->tensor.to(own)).shape());
  }
  if (inputs.empty()) throw InvalidArgument("one side must be a tensor");
  Instruction step{code, result};
  for (int i = 0; i < argument_count(code); ++i) step.arguments[i] = i;
  op.add({Opcode::store, result, {op.add(step)}});
  const auto full = std::ranges::find(inputs, op.domain, &Tensor::shape);
  const TensorType type{
      op.domain, result,
      full != inputs.end() ? full->memory_format() : MemoryFormat::channels_first};
  return apply(std::move(op), inputs, {type})[0];
}

Tensor unary(Opcode code, const Operand& x, DType dtype) {
  return compute(code, dtype, dtype, {&x});
}
Tensor real(Opcode code, const Tensor& x) { return unary(code, x, floating(x.dtype())); }
Tensor whole(Opcode code, const Tensor& x) { return is_floating(x.dtype()) ? real(code, x) : x; }

Tensor binary(Opcode code, const Operand& a, const Operand& b, DType dtype) {
  return compute(code, dtype, dtype, {&a, &b});
}

/// On bools, it is `logical`.
Tensor arithmetic(Opcode code, const Operand& a, const Operand& b,
                  std::optional<Opcode> logical = {}) {
  const DType dtype = common_type(a, b);
  if (dtype != DType::boolean) return binary(code, a, b, dtype);
  if (!logical)
    throw InvalidArgument("bools have no differences or remainders; convert them with to(dtype)");
  return binary(*logical, a, b, dtype);
}

Tensor comparison(Opcode code, const Operand& a, const Operand& b) {
  return compute(code, common_type(a, b), DType::boolean, {&a, &b});
}

void require_bool(DType dtype) {
  if (dtype != DType::boolean)
    throw InvalidArgument(
        fmt::format("a condition is bool, not {}; make one with a comparison", to_string(dtype)));
}

Tensor logic(Opcode code, const Operand& a, const Operand& b) {
  require_bool(common_type(a, b));
  return binary(code, a, b, DType::boolean);
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
  return arithmetic(Opcode::add, a, b, Opcode::maximum);
}
Tensor operator-(const Operand& a, const Operand& b) { return arithmetic(Opcode::subtract, a, b); }
Tensor operator*(const Operand& a, const Operand& b) {
  return arithmetic(Opcode::multiply, a, b, Opcode::minimum);
}
Tensor operator/(const Operand& a, const Operand& b) {
  return binary(Opcode::divide, a, b, floating(common_type(a, b)));
}
Tensor operator%(const Operand& a, const Operand& b) { return arithmetic(Opcode::remainder, a, b); }
Tensor operator==(const Operand& a, const Operand& b) { return comparison(Opcode::equal, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) {
  return comparison(Opcode::not_equal, a, b);
}
Tensor operator<(const Operand& a, const Operand& b) { return comparison(Opcode::less, a, b); }
Tensor operator<=(const Operand& a, const Operand& b) {
  return comparison(Opcode::less_equal, a, b);
}
Tensor operator>(const Operand& a, const Operand& b) { return comparison(Opcode::less, b, a); }
Tensor operator>=(const Operand& a, const Operand& b) {
  return comparison(Opcode::less_equal, b, a);
}
Tensor operator&(const Operand& a, const Operand& b) { return logic(Opcode::minimum, a, b); }
Tensor operator|(const Operand& a, const Operand& b) { return logic(Opcode::maximum, a, b); }

Tensor Tensor::operator-() const {
  return dtype() == DType::boolean ? false - *this : unary(Opcode::negate, *this, dtype());
}
Tensor Tensor::operator!() const { return logic(Opcode::equal, *this, false); }

Tensor abs(const Tensor& x) { return unary(Opcode::abs, x, x.dtype()); }
Tensor relu(const Tensor& x) { return unary(Opcode::relu, x, x.dtype()); }
Tensor isnan(const Tensor& x) { return comparison(Opcode::not_equal, x, x); }
Tensor floor(const Tensor& x) { return whole(Opcode::floor, x); }
Tensor ceil(const Tensor& x) { return whole(Opcode::ceil, x); }
Tensor round(const Tensor& x) { return whole(Opcode::round, x); }
Tensor sqrt(const Tensor& x) { return real(Opcode::sqrt, x); }
Tensor rsqrt(const Tensor& x) { return real(Opcode::rsqrt, x); }
Tensor exp(const Tensor& x) { return real(Opcode::exp, x); }
Tensor expm1(const Tensor& x) { return real(Opcode::expm1, x); }
Tensor log(const Tensor& x) { return real(Opcode::log, x); }
Tensor log1p(const Tensor& x) { return real(Opcode::log1p, x); }
Tensor sin(const Tensor& x) { return real(Opcode::sin, x); }
Tensor cos(const Tensor& x) { return real(Opcode::cos, x); }
Tensor tanh(const Tensor& x) { return real(Opcode::tanh, x); }
Tensor erf(const Tensor& x) { return real(Opcode::erf, x); }
Tensor sigmoid(const Tensor& x) { return real(Opcode::sigmoid, x); }
Tensor maximum(const Operand& a, const Operand& b) {
  return binary(Opcode::maximum, a, b, common_type(a, b));
}
Tensor minimum(const Operand& a, const Operand& b) {
  return binary(Opcode::minimum, a, b, common_type(a, b));
}

Tensor sign(const Tensor& x) {
  return formula(
      [](const Tensor& given) {
        return where(given > 0, true, where(given < 0, -1, stop_gradient(given))).to(given.dtype());
      },
      x);
}

Tensor pow(const Operand& base, const Operand& exponent) {
  const DType dtype = floating(common_type(base, exponent));
  if (!exponent.kind || base.kind || (exponent.number.real != 2 && exponent.number.real != 3))
    return binary(Opcode::pow, base, exponent, dtype);
  return formula([](const Tensor& x, double power) { return power == 2 ? x * x : x * x * x; },
                 base.tensor.to(dtype), exponent.number.real);
}

Tensor clamp(const Tensor& x, const Operand& least, const Operand& most) {
  // As in PyTorch, a value on a bound keeps its whole gradient.
  const Tensor raised = where((x >= least) | isnan(x), x, least);
  return where((raised <= most) | isnan(raised), raised, most);
}

Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  require_bool(condition.dtype());
  const Operand chooser(condition);
  const DType dtype = common_type(if_true, if_false);
  return compute(Opcode::select, dtype, dtype, {&chooser, &if_true, &if_false});
}

Tensor positions_in(const Tensor& x, const Shape& strides) {
  const Fused op{x.shape(),     0,
                 {{x.dtype()}}, {{DType::i64}},
                 {strides},     {{Opcode::position, DType::i64}, {Opcode::store, DType::i64}}};
  return perform(op, {unwatched(x)}, {{x.shape(), DType::i64, x.memory_format()}})[0];
}

Tensor random_like(const Tensor& x, const Tensor& key) {
  const Operand counters(positions_in(x, TensorType{x.shape()}.strides()));
  const Operand keys(key);
  return compute(Opcode::random, DType::i64, DType::f32, {&counters, &keys});
}

}  // namespace tarn
