#include "core/src/graph/hazards.hpp"

#include <algorithm>

#include "core/src/planner.hpp"

namespace tarn {
namespace {

/// Whether the output follows from a reduction, and is all that follows from the input.
bool is_row_update(const Fused& op, int64_t input, int64_t output) {
  const std::vector<bool> follows_reduction = op.follows_reductions();
  std::vector<bool> follows_input;
  for (const Instruction& step : op.program) {
    const bool follows = (step.code == Opcode::load && step.immediate == input) ||
                         std::ranges::any_of(step.used(), [&](int i) { return follows_input[i]; });
    if (step.code == Opcode::store && step.immediate == output) {
      if (!follows_reduction[step.arguments[0]]) return false;
    } else if (follows && (step.code == Opcode::store || is_reduction(step.code))) {
      return false;
    }
    follows_input.push_back(follows);
  }
  return true;
}

/// Whether it reads each element of `input` only to write the same one of `result`.
bool works_in_place(const Launch& launch, BufferId input, BufferId result) {
  if (!launch.plan) return false;
  const Fused* op = std::get_if<Fused>(&launch.plan->op());
  if (op == nullptr || (op->reduced != 0 && !launch.plan->data().kernel.stores_rows_once))
    return false;
  const auto output =
      std::ranges::find(launch.outputs, result, &Address::buffer) - launch.outputs.begin();
  for (int64_t i = 0; i < std::ssize(launch.inputs); ++i) {
    if (launch.inputs[i].buffer == input &&
        (launch.inputs[i].bytes != launch.outputs[output].bytes ||
         op->inputs[i] != op->outputs[output] ||
         (op->reduced != 0 && !is_row_update(*op, i, output))))
      return false;
  }
  return true;
}

/// Memory that a launch uses. Each buffer outside the arena has a number of its own below 0.
struct Use {
  Range bytes;
  bool writes;
};

std::vector<Use> uses_of(const Code& code, const Launch& launch) {
  std::vector<Use> uses;
  const auto add = [&](const Address& address, bool writes) {
    const Buffer& buffer = code.buffers[address.buffer];
    const auto number = static_cast<int64_t>(address.buffer);
    uses.push_back({buffer.home == Buffer::Home::arena
                        ? Range{buffer.position, buffer.position + buffer.bytes}
                        : Range{-number - 1, -number},
                    writes});
  };
  for (const Address& input : launch.inputs) add(input, false);
  for (const Address& output : launch.outputs) add(output, true);
  if (launch.scratch) add(*launch.scratch, true);
  // As if they all wrote one more buffer.
  if (const auto end = std::ssize(code.buffers); launch.is_collective)
    uses.push_back({{-end - 1, -end}, true});
  return uses;
}

bool conflict(const std::vector<Use>& first, const std::vector<Use>& second) {
  return std::ranges::any_of(first, [&](const Use& a) {
    return std::ranges::any_of(second, [&](const Use& b) {
      return (a.writes || b.writes) && a.bytes.begin < b.bytes.end && b.bytes.begin < a.bytes.end;
    });
  });
}

}  // namespace

bool may_overwrite(const Code& code, BufferId input, BufferId result) {
  bool is_written = false;
  for (const Launch& launch : code.launches) {
    const bool writes = launch.writes(result);
    if (launch.reads(input) && (is_written || (writes && !works_in_place(launch, input, result))))
      return false;
    is_written |= writes;
  }
  return true;
}

void rename_buffer(Code& code, BufferId from, BufferId to) {
  for (Launch& launch : code.launches) {
    for (auto* addresses : {&launch.inputs, &launch.outputs}) {
      for (Address& address : *addresses)
        address.buffer = address.buffer == from ? to : address.buffer;
    }
  }
}

std::vector<std::vector<std::size_t>> predecessors(const Code& code,
                                                   std::span<const Launch> launches) {
  const std::size_t count = launches.size();
  std::vector<std::vector<Use>> uses;
  std::vector<std::vector<std::size_t>> all(count);
  for (std::size_t i = 0; i < count; ++i) {
    uses.push_back(uses_of(code, launches[i]));
    std::vector<bool> is_awaited(i);
    for (std::size_t earlier = i; earlier-- > 0;) {
      if (!is_awaited[earlier] && !conflict(uses[i], uses[earlier])) continue;
      if (!is_awaited[earlier]) all[i].push_back(earlier);
      for (const std::size_t before : all[earlier]) is_awaited[before] = true;
    }
  }
  return all;
}

}  // namespace tarn
