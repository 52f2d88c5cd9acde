#include "core/src/ops/fused.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace tarn {
namespace {

void check(const Fused& op) {
  const auto fits = [&](const Shape& strides) { return strides.size() == op.domain.size(); };
  require(op.domain.rank() <= 64 && (op.reduced & ~long_axes(op.domain)) == 0,
          "a fused program reduces axes that are longer than 1, of at most 64");
  require(op.inputs.size() <= Fused::most_inputs && !op.outputs.empty() &&
              op.outputs.size() <= Fused::most_outputs,
          "a fused program has too many inputs or outputs, or no output");
  require(std::ranges::all_of(op.inputs, fits, &Fused::Operand::strides) &&
              std::ranges::all_of(op.outputs, fits, &Fused::Operand::strides) &&
              std::ranges::all_of(op.positions, fits),
          "a fused program needs one stride per axis");
  for (int i = 0; const Instruction& step : op.program) {
    for (const int argument : step.used())
      require(argument >= 0 && argument < i && op.program[argument].code != Opcode::store,
              "an instruction's arguments are earlier values");
    const auto is_among = [&](const auto& list) {
      return step.immediate >= 0 && step.immediate < std::ssize(list);
    };
    require(step.code != Opcode::load ||
                (is_among(op.inputs) && op.inputs[step.immediate].dtype == step.type),
            "a load needs an input of its type");
    require(step.code != Opcode::store ||
                (is_among(op.outputs) && op.outputs[step.immediate].dtype == step.type),
            "a store needs an output of its type");
    require(step.code != Opcode::position || is_among(op.positions),
            "a position needs its strides");
    ++i;
  }
}

Signature types(const Fused& op, const Kernel& /*kernel*/) {
  Signature flat;
  for (const Fused::Operand& input : op.inputs)
    flat.inputs.push_back(reach_of(op.domain, input.strides, input.dtype));
  for (const Fused::Operand& output : op.outputs)
    flat.outputs.push_back(reach_of(op.domain, output.strides, output.dtype));
  return flat;
}

bool is_still(const Fused& op, const Shape& strides) {
  for (int axis = 0; axis < op.domain.rank(); ++axis) {
    if (op.reduces(axis) && strides[axis] != 0) return false;
  }
  return true;
}

/// Points the readers of a repeated computation to its first occurrence.
void share_repeats(Fused& op) {
  std::map<Instruction, int> firsts;
  std::vector<int> numbers;
  for (Instruction& step : op.program) {
    for (int& argument : step.used()) argument = numbers[argument];
    numbers.push_back(firsts.try_emplace(step, std::ssize(numbers)).first->second);
  }
}

std::vector<int> count_uses(const Fused& op) {
  std::vector<int> uses(op.program.size());
  for (auto i = std::ssize(op.program) - 1; i >= 0; --i) {
    const Instruction& step = op.program[i];
    if (step.code == Opcode::store) uses[i] = 1;
    if (uses[i] == 0) continue;
    for (const int argument : step.used()) ++uses[argument];
  }
  return uses;
}

}  // namespace

const Rules<Fused> Fused::rules{
    .check = check,
    .signature = types,
    .words =
        [](const Fused& op) {
          return fmt::format("{} of {}", op.reduced != 0 ? "a reduction" : "arithmetic",
                             to_string(TensorType{op.domain, op.outputs.at(0).dtype}));
        },
    .gradient = gradient_of,
    .decomposition = in_stages};

std::vector<Shape*> all_strides(Fused& op) {
  std::vector<Shape*> all;
  for (auto* operands : {&op.outputs, &op.inputs}) {
    for (Fused::Operand& operand : *operands) all.push_back(&operand.strides);
  }
  for (Shape& strides : op.positions) all.push_back(&strides);
  return all;
}

std::uint64_t long_axes(const Shape& shape) {
  std::uint64_t axes = 0;
  for (int axis = 0; axis < std::min(shape.rank(), 64); ++axis)
    axes |= std::uint64_t{shape[axis] != 1} << axis;
  return axes;
}

Shape reduced_shape(Shape domain, std::uint64_t reduced) {
  for (int axis = 0; axis < std::min(domain.rank(), 64); ++axis) {
    if ((reduced >> axis & 1) != 0) domain[axis] = 1;
  }
  return domain;
}

int Fused::add(const Instruction& instruction) {
  program.push_back(instruction);
  return static_cast<int>(program.size()) - 1;
}

Fused Fused::simplified() const {
  Fused old = *this;
  const std::vector<Shape*> from = all_strides(old);
  // The first operand that varies along the most axes decides the order.
  const Shape& leader = *std::ranges::min(
      std::span(from).first(outputs.size() + inputs.size()), {}, [&](const Shape* strides) {
        int still = 0;
        for (int axis = 0; axis < domain.rank(); ++axis)
          still += domain[axis] != 1 && (*strides)[axis] == 0 ? 1 : 0;
        return still;
      });
  std::vector<int> order(domain.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-std::abs(leader[axis]), axis); });

  Fused result{{}, 0, inputs, outputs, positions, program};
  const std::vector<Shape*> to = all_strides(result);
  for (Shape* strides : to) strides->clear();
  for (const int axis : order) {
    if (domain[axis] == 1) continue;
    bool merges =
        !result.domain.empty() && result.reduces(result.domain.rank() - 1) == reduces(axis);
    for (std::size_t i = 0; i < to.size(); ++i)
      merges = merges && to[i]->back() == (*from[i])[axis] * domain[axis];
    if (!merges) {
      result.reduced |= std::uint64_t{reduces(axis)} << result.domain.size();
      result.domain.push_back(1);
    }
    result.domain.back() *= domain[axis];
    for (std::size_t i = 0; i < to.size(); ++i)
      (merges ? to[i]->back() : to[i]->emplace_back()) = (*from[i])[axis];
  }
  if (result.domain.empty()) result.domain = {1};
  for (Shape* strides : to) strides->resize(result.domain.size(), 1);
  return result;
}

std::vector<bool> Fused::uniform() const {
  std::vector<bool> all;
  for (const Instruction& step : program) {
    const auto arguments = step.used();
    all.push_back(step.code == Opcode::load       ? is_still(*this, inputs[step.immediate].strides)
                  : step.code == Opcode::position ? is_still(*this, positions[step.immediate])
                  : is_reduction(step.code)       ? step.code != Opcode::sum_across
                                            : std::ranges::all_of(arguments, [&](int argument) {
                                                return all[argument];
                                              }));
  }
  return all;
}

std::vector<bool> Fused::follows_reductions() const {
  std::vector<bool> all;
  all.reserve(program.size());
  for (const Instruction& step : program)
    all.push_back(is_reduction(step.code) ||
                  std::ranges::any_of(step.used(), [&](int argument) { return all[argument]; }));
  return all;
}

bool Fused::reads_reductions() const {
  return std::ranges::any_of(program, [&](const Instruction& step) {
    return step.code != Opcode::store && std::ranges::any_of(step.used(), [&](int argument) {
             return is_reduction(program[argument].code);
           });
  });
}

bool Fused::needs_whole_rows() const {
  const std::vector<bool> is_uniform = uniform();
  const std::vector<bool> follows = follows_reductions();
  for (std::size_t i = 0; i < program.size(); ++i) {
    const Instruction& step = program[i];
    if (!std::ranges::any_of(step.used(), [&](int argument) { return follows[argument]; }))
      continue;
    if (step.code != Opcode::store
            ? is_reduction(step.code) || !is_uniform[i]
            : is_uniform[i] && !is_still(*this, outputs[step.immediate].strides))
      return true;
  }
  return false;
}

Fused reordered(Fused op, const std::function<bool(int axis)>& comes_last) {
  std::vector<int> order(op.domain.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(comes_last(axis), axis); });
  std::vector<Shape*> shapes = all_strides(op);
  shapes.push_back(&op.domain);
  for (Shape* shape : shapes)
    std::ranges::transform(order, shape->begin(), [old = *shape](int axis) { return old[axis]; });
  const std::uint64_t reduced = std::exchange(op.reduced, 0);
  for (int axis = 0; axis < op.domain.rank(); ++axis)
    op.reduced |= (reduced >> order[axis] & 1) << axis;
  return op;
}

bool sums_across(const Fused& op) {
  return std::ranges::count(op.program, Opcode::sum_across, &Instruction::code) > 0;
}

Fused as_fused(const Copy& op) {
  return {op.shape,
          0,
          {{op.x_dtype, op.x_strides}},
          {{op.y_dtype, op.y_strides}},
          {},
          {{Opcode::load, op.x_dtype}, {Opcode::store, op.y_dtype}}};
}

Fused tidied(Fused op) {
  share_repeats(op);
  const std::vector<int> uses = count_uses(op);
  for (Instruction& step : op.program) {
    // A store converts anyway.
    if (step.code == Opcode::store && op.program[step.arguments[0]].code == Opcode::cast)
      step.arguments[0] = op.program[step.arguments[0]].arguments[0];
    for (const int side : {0, 1}) {
      if (step.code != Opcode::add || !is_floating(step.type)) break;
      const Instruction& product = op.program[step.arguments[side]];
      if (product.code == Opcode::multiply && uses[step.arguments[side]] == 1)
        step = {Opcode::fma,
                step.type,
                {product.arguments[0], product.arguments[1], step.arguments[1 - side]}};
    }
  }
  return without_dead(std::move(op));
}

Fused without_dead(Fused op) {
  const std::vector<int> uses = count_uses(op);
  std::vector<int> numbers(uses.size());
  for (std::size_t i = 0; Instruction step : std::exchange(op.program, {})) {
    for (int& argument : step.used()) argument = numbers[argument];
    if (uses[i] > 0) numbers[i] = op.add(step);
    ++i;
  }
  return op;
}

}  // namespace tarn
