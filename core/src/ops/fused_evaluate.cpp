#include <bit>
#include <cmath>

#include "core/src/convert.hpp"
#include "core/src/scramble.hpp"
#include "tarn/ops.hpp"

namespace tarn {
namespace {

double compute(Opcode code, double a, double b, double c) {
  using enum Opcode;
  switch (code) {
    case negate: return -a;
    case abs: return std::abs(a);
    case relu: return a < 0 ? 0 : a;
    case floor: return std::floor(a);
    case ceil: return std::ceil(a);
    case round: return std::nearbyint(a);
    case sqrt: return std::sqrt(a);
    case rsqrt: return 1 / std::sqrt(a);
    case exp: return std::exp(a);
    case expm1: return std::expm1(a);
    case log: return std::log(a);
    case log1p: return std::log1p(a);
    case sin: return std::sin(a);
    case cos: return std::cos(a);
    case tanh: return std::tanh(a);
    case erf: return std::erf(a);
    case sigmoid: return 1 / (1 + std::exp(-a));
    case sum:
    case sum_across:
    case add: return a + b;
    case subtract: return a - b;
    case multiply: return a * b;
    case divide: return a / b;
    case remainder: {
      const double rest = std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case pow: return std::pow(a, b);
    case max:
    case maximum: return a > b || std::isnan(a) ? a : b;
    case min:
    case minimum: return a < b || std::isnan(a) ? a : b;
    case fma: return a * b + c;
    default: return a;
  }
}

int64_t compute(Opcode code, int64_t a, int64_t b) {
  using enum Opcode;
  // Unsigned arithmetic wraps round.
  const auto left = static_cast<std::uint64_t>(a);
  const auto right = static_cast<std::uint64_t>(b);
  switch (code) {
    case negate: return static_cast<int64_t>(-left);
    case abs: return a < 0 ? static_cast<int64_t>(-left) : a;
    case relu: return std::max<int64_t>(a, 0);
    case sum:
    case sum_across:
    case add: return static_cast<int64_t>(left + right);
    case subtract: return static_cast<int64_t>(left - right);
    case multiply: return static_cast<int64_t>(left * right);
    case remainder: {
      const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case max:
    case maximum: return std::max(a, b);
    case min:
    case minimum: return std::min(a, b);
    default: return a;
  }
}

bool compare(Opcode code, auto a, auto b) {
  using enum Opcode;
  return code == equal ? a == b : code == not_equal ? a != b : code == less ? a < b : a <= b;
}

Number converted(Number value, DType from, DType to) {
  return visit_dtype(to, [&]<class T>(T) {
    const T result = is_floating(from) ? convert<T>(value.real) : convert<T>(value.integer);
    if constexpr (std::is_integral_v<T>)
      return Number{.integer = result};
    else
      return Number{.real = result};
  });
}

int64_t wrapped(int64_t value, DType dtype) {
  if (dtype == DType::i32) return static_cast<std::int32_t>(value);
  if (dtype == DType::i8) return static_cast<std::int8_t>(value);
  return dtype == DType::u8 ? static_cast<std::uint8_t>(value) : value;
}

}  // namespace

Number evaluate(const Instruction& instruction, DType argument, Number a, Number b, Number c) {
  using enum Opcode;
  const Opcode code = instruction.code;
  switch (code) {
    case constant:
      return is_floating(instruction.type)
                 ? Number{.real = std::bit_cast<double>(instruction.immediate)}
                 : Number{.integer = instruction.immediate};
    case cast:
    case store: return converted(a, argument, instruction.type);
    case equal:
    case not_equal:
    case less:
    case less_equal:
      return {.integer = (is_floating(argument) ? compare(code, a.real, b.real)
                                                : compare(code, a.integer, b.integer))
                             ? 1
                             : 0};
    case random: return {.real = random_unit(b.integer, a.integer)};
    case select: return a.integer != 0 ? b : c;
    default:
      return is_floating(instruction.type)
                 ? Number{.real = compute(code, a.real, b.real, c.real)}
                 : Number{.integer =
                              wrapped(compute(code, a.integer, b.integer), instruction.type)};
  }
}

Number neutral(const Instruction& reduction) {
  using enum Opcode;
  if (reduction.code != max && reduction.code != min) return {};
  const double infinity = std::numeric_limits<double>::infinity();
  if (reduction.type == DType::boolean) return {.integer = reduction.code == min ? 1 : 0};
  return converted({.real = reduction.code == max ? -infinity : infinity}, DType::f64,
                   reduction.type);
}

}  // namespace tarn
