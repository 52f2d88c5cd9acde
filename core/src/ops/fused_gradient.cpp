// The slope of each instruction. Where it has none, the choice is PyTorch's.

#include <bit>
#include <cmath>
#include <map>
#include <numbers>

#include "core/src/ops/fused.hpp"
#include "tarn/math.hpp"

namespace tarn {

// As friends of Tensor, these would not be found for two Operands.
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);

namespace {

/// An instruction's arguments and result, as far as its slopes keep them, and the result's
/// gradient.
struct Point {
  Operand a, b;
  Tensor y, dy;
  const Fused& op;

  const Tensor& x() const { return a.tensor; }
};

enum Keeps : std::uint8_t { nothing = 0, first = 1, second = 2, result = 4 };

struct Slopes {
  int keeps;
  /// For each argument.
  std::array<Tensor (*)(const Point&), 3> of;
};

Tensor passed(const Point& p) { return p.dy; }
Tensor flat(const Point& p) {
  return Tensor::zeros({}, p.dy.device(), p.dy.dtype()).broadcast_to(p.dy.shape());
}

/// Equal arguments share it.
Tensor to_winner(const Tensor& loses, const Point& p) {
  return where(loses, 0, where(p.a == p.b, p.dy * 0.5, p.dy));
}

/// So do all the cells that tie.
Tensor to_winners(const Point& p) {
  std::vector<int> axes;
  for (int axis = 0; axis < p.op.domain.rank(); ++axis) {
    if (p.op.reduces(axis)) axes.push_back(axis);
  }
  const Tensor wins = ((p.a == p.y) | isnan(p.x())).to(at_least_f32(p.dy.dtype()));
  return wins * (p.dy / wins.sum(axes, keep_axes));
}

Tensor of_base(const Point& p) {
  if (!p.b.kind) return where(p.b.tensor == 0, 0, p.dy * p.b * pow(p.a, p.b.tensor - 1));
  return p.b.number.real == 0 ? flat(p) : p.dy * p.b * pow(p.a, p.b.number.real - 1);
}

Tensor of_exponent(const Point& p) {
  if (!p.a.kind) return where((p.x() == 0) & (p.b.tensor >= 0), 0, p.dy * p.y * log(p.x()));
  return p.a.number.real == 0 ? flat(p) : p.dy * p.y * std::log(p.a.number.real);
}

#define SLOPE(...) [](const Point& p) -> Tensor { return __VA_ARGS__; }

const std::map<Opcode, Slopes>& slopes() {
  static const std::map<Opcode, Slopes> table{
      {Opcode::negate, {nothing, {SLOPE(-p.dy)}}},
      {Opcode::abs, {first, {SLOPE(p.dy * sign(p.x()))}}},
      {Opcode::relu, {result, {SLOPE(where(p.y <= 0, 0, p.dy))}}},
      {Opcode::floor, {nothing, {flat}}},
      {Opcode::ceil, {nothing, {flat}}},
      {Opcode::round, {nothing, {flat}}},
      {Opcode::sqrt, {result, {SLOPE(p.dy * 0.5 / p.y)}}},
      {Opcode::rsqrt, {result, {SLOPE(p.dy * -0.5 * p.y * p.y * p.y)}}},
      {Opcode::exp, {result, {SLOPE(p.dy * p.y)}}},
      {Opcode::expm1, {first, {SLOPE(p.dy * exp(p.x()))}}},
      {Opcode::log, {first, {SLOPE(p.dy / p.a)}}},
      {Opcode::log1p, {first, {SLOPE(p.dy / (p.x() + 1))}}},
      {Opcode::sin, {first, {SLOPE(p.dy * cos(p.x()))}}},
      {Opcode::cos, {first, {SLOPE(-p.dy * sin(p.x()))}}},
      {Opcode::tanh, {result, {SLOPE(p.dy * (1 - p.y * p.y))}}},
      {Opcode::erf, {first, {SLOPE(p.dy * (2 * std::numbers::inv_sqrtpi) * exp(-p.x() * p.a))}}},
      {Opcode::sigmoid, {result, {SLOPE(p.dy * p.y * (1 - p.y))}}},
      {Opcode::sum, {nothing, {SLOPE(p.dy.broadcast_to(p.op.domain))}}},
      {Opcode::max, {first | result, {to_winners}}},
      {Opcode::min, {first | result, {to_winners}}},
      {Opcode::add, {nothing, {passed, passed}}},
      {Opcode::subtract, {nothing, {passed, SLOPE(-p.dy)}}},
      {Opcode::multiply, {first | second, {SLOPE(p.dy * p.b), SLOPE(p.dy * p.a)}}},
      {Opcode::divide, {second | result, {SLOPE(p.dy / p.b), SLOPE(-p.dy * p.y / p.b)}}},
      {Opcode::remainder, {first | second, {passed, SLOPE(-p.dy * floor(p.a / p.b.tensor))}}},
      {Opcode::pow, {first | second | result, {of_base, of_exponent}}},
      {Opcode::maximum,
       {first | second, {SLOPE(to_winner(p.a < p.b, p)), SLOPE(to_winner(p.b < p.a, p))}}},
      {Opcode::minimum,
       {first | second, {SLOPE(to_winner(p.b < p.a, p)), SLOPE(to_winner(p.a < p.b, p))}}},
      {Opcode::select,
       {first, {nullptr, SLOPE(where(p.x(), p.dy, 0)), SLOPE(where(p.x(), 0, p.dy))}}}};
  return table;
}

#undef SLOPE

}  // namespace

Pullback gradient_of(const Fused& op, const Tensors& inputs, const Tensors& outputs) {
  const auto found = slopes().find(op.program.end()[-2].code);
  if (found == slopes().end())
    return {{}, [op](const Backward&) -> Tensors {
              throw Unsupported(to_string(op) + " has no gradient");
            }};
  const Slopes& rule = found->second;
  // The program is the arguments in order, the instruction, and a store.
  Tensors kept{{}, {}, (rule.keeps & result) != 0 ? outputs[0] : Tensor()};
  for (const int i : {0, 1}) {
    if ((rule.keeps & 1 << i) != 0 && op.program[i].code == Opcode::load)
      kept[i] = inputs[op.program[i].immediate];
  }
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());

  return {kept, [op, &rule, shapes](const Backward& call) {
            const auto argument = [&](int i) {
              return op.program[i].code == Opcode::constant
                         ? Operand(std::bit_cast<double>(op.program[i].immediate))
                         : Operand(call.kept[i]);
            };
            const Point point{argument(0), argument(1), call.kept[2], call.dy[0], op};
            Tensors gradients(shapes.size());
            for (std::size_t i = 0; i + 2 < op.program.size(); ++i) {
              const int64_t input = op.program[i].immediate;
              if (op.program[i].code == Opcode::load && call.needs[input])
                gradients[input] = sum_to(rule.of.at(i)(point), shapes[input]);
            }
            return gradients;
          }};
}

}  // namespace tarn
