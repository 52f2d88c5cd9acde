#include "core/src/graph/hazards.hpp"

#include <algorithm>

namespace tarn {
namespace {

/// Whether it reads each element of `input` only to write the same one of `result`.
bool works_in_place(const Launch& launch, BufferId input, BufferId result) {
  const Fused* op = launch.plan ? std::get_if<Fused>(&launch.plan->op()) : nullptr;
  if (op == nullptr || op->reduced != 0) return false;
  const auto output = std::ranges::find(launch.outputs, result, &Address::buffer);
  for (std::size_t i = 0; i < launch.inputs.size(); ++i) {
    if (launch.inputs[i].buffer == input &&
        (launch.inputs[i].bytes != output->bytes ||
         op->inputs[i] != op->outputs[output - launch.outputs.begin()]))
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
