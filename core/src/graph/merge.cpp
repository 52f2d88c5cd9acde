#include "core/src/graph/merge.hpp"

#include <algorithm>
#include <map>

#include "core/src/ops/fused.hpp"

namespace tarn {
namespace {

int converted(Fused& op, int value, DType dtype) {
  return op.program[value].type == dtype ? value : op.add({Opcode::cast, dtype, {value}});
}

}  // namespace

Node merged(std::span<const Node* const> nodes, const Shape& domain, std::uint64_t reduced,
            const std::vector<ValueId>& results, const Graph& graph) {
  Fused whole{domain, reduced};
  std::vector<ValueId> inputs;
  std::map<ValueId, int> computed_by;
  const auto value = [&](ValueId id) {
    if (!computed_by.contains(id)) {
      computed_by[id] = whole.add({Opcode::load, graph.types[id].dtype, {}, std::ssize(inputs)});
      inputs.push_back(id);
      whole.inputs.push_back({graph.types[id].dtype});
    }
    return computed_by[id];
  };
  for (const Node* node : nodes) {
    const Fused& part = *node->op<Fused>();
    std::vector<int> numbers;
    for (Instruction instruction : part.program) {
      for (int& argument : instruction.used()) argument = numbers[argument];
      if (instruction.code == Opcode::sum && part.reduced != reduced)
        instruction.code = Opcode::sum_across;
      if (instruction.code == Opcode::position) {
        whole.positions.push_back(
            part.positions[std::exchange(instruction.immediate, std::ssize(whole.positions))]);
      }
      if (instruction.code == Opcode::store) {
        // A store converts, which its readers here must not miss.
        computed_by[node->outputs[instruction.immediate]] =
            converted(whole, instruction.arguments[0], instruction.type);
      }
      numbers.push_back(instruction.code == Opcode::load
                            ? value(node->inputs[instruction.immediate])
                        : instruction.code == Opcode::store ? -1
                                                            : whole.add(instruction));
    }
    // Readers here must see what those of the stored value see, or a gradient would mix the two.
    const ValueId made = node->outputs[0];
    const DType dtype = graph.types[made].dtype;
    if (size_of(dtype) == 2 && whole.program[computed_by[made]].code != Opcode::cast &&
        std::ranges::count(results, made) > 0)
      computed_by[made] = whole.add({Opcode::cast, dtype, {computed_by[made]}});
  }
  for (const ValueId id : results) {
    whole.add(
        {Opcode::store, graph.types[id].dtype, {computed_by.at(id)}, std::ssize(whole.outputs)});
    whole.outputs.push_back({graph.types[id].dtype});
  }
  return {tidied(std::move(whole)), std::move(inputs), results, nodes.back()->place};
}

}  // namespace tarn
