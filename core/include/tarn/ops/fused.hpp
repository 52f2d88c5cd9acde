#pragma once

#include <array>
#include <span>

#include "tarn/ops/copy.hpp"

namespace tarn {

/// Comparisons give bool. NaN passes through everything else, `maximum` and `relu` included.
enum class Opcode : std::uint8_t {
  // These have no arguments. `immediate` numbers the input or the position, or is the constant: an
  // integer, or the bits of a double.
  load,
  position,
  constant,
  // One argument. A cast to an integer saturates, and gives 0 for NaN. `round` ties to even.
  cast,
  negate,
  abs,
  relu,
  floor,
  ceil,
  round,
  sqrt,
  rsqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  /// Writes the output that `immediate` numbers, converting as `cast` does.
  store,
  // Over the reduced axes.
  sum,
  max,
  min,
  /// Over all the other axes. It is only stored.
  sum_across,
  // Two arguments. A remainder has the divisor's sign, and is 0 for an integer divisor of 0.
  add,
  subtract,
  multiply,
  divide,
  remainder,
  pow,
  maximum,
  minimum,
  equal,
  not_equal,
  less,
  less_equal,
  /// Uniform in [0, 1), from a counter and a key.
  random,
  // Three: `a * b + c`, and `a ? b : c`.
  fma,
  select,
};

constexpr int argument_count(Opcode code) {
  return code < Opcode::cast ? 0 : code < Opcode::add ? 1 : code < Opcode::fma ? 2 : 3;
}
constexpr bool is_reduction(Opcode code) {
  return code >= Opcode::sum && code <= Opcode::sum_across;
}

struct Instruction {
  Opcode code;
  /// Of its result. A 16-bit result stays in f32 until it is cast or stored, and integers wrap
  /// round.
  DType type;
  /// Earlier instructions. But for those of `cast` and the condition of `select`, they have one
  /// type.
  std::array<int, 3> arguments{};
  int64_t immediate = 0;

  /// Those of `arguments` that its opcode has.
  std::span<int> used() { return std::span(arguments).first(argument_count(code)); }
  std::span<const int> used() const { return std::span(arguments).first(argument_count(code)); }

  auto operator<=>(const Instruction&) const = default;
};

/// A straight-line program that runs at every point of a domain. In: `inputs`. Out: `outputs`.
/// Unless it reduces, an output may be the very memory of an input that has its type and strides.
/// `Kernel::stores_rows_once` extends that to some programs that reduce.
struct Fused {
  /// Strides count elements. An input's may be 0 or negative. An output's are 0 along the axes that
  /// its value was reduced over.
  struct Operand {
    DType dtype;
    Shape strides{};

    auto operator<=>(const Operand&) const = default;
  };

  static constexpr std::size_t most_inputs = 32;
  static constexpr std::size_t most_outputs = 16;

  Shape domain;
  /// Bit `i` is set if axis `i` is reduced.
  std::uint64_t reduced = 0;
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  /// A position is the offset that a point would have with these strides.
  std::vector<Shape> positions{};
  std::vector<Instruction> program{};

  bool reduces(int axis) const { return (reduced >> axis & 1) != 0; }
  /// Appends an instruction, and returns its number.
  int add(const Instruction& instruction);
  /// The same work in the fewest axes (at least one), in the order of its memory.
  Fused simplified() const;
  /// For each instruction, whether its value is the same all along the reduced axes.
  std::vector<bool> uniform() const;
  /// For each instruction, whether it is a reduction or depends on one.
  std::vector<bool> follows_reductions() const;
  /// Whether it computes with the result of a reduction.
  bool reads_reductions() const;
  /// Whether it does so for each element, and not only once for each row.
  bool needs_whole_rows() const;

  static const Rules<Fused> rules;
  auto operator<=>(const Fused&) const = default;
};

/// `real` in a floating-point type, and otherwise `integer`.
struct Number {
  double real = 0;
  int64_t integer = 0;
};

/// Defines every instruction that computes, in double precision. For a reduction, it merges two
/// values. `argument` is the type of the first argument.
Number evaluate(const Instruction& instruction, DType argument, Number a = {}, Number b = {},
                Number c = {});

/// What a reduction starts from.
Number neutral(const Instruction& reduction);

}  // namespace tarn
