#include <map>

#include "nn/src/graph/code.hpp"

namespace tarn::nn {
namespace {

std::vector<BufferId> buffers_of(const Instruction& instruction) {
  std::vector<BufferId> all = instruction.inputs;
  all.push_back(instruction.output);
  if (instruction.scratch) all.push_back(*instruction.scratch);
  return all;
}

}  // namespace

void lay_out_arena(Code& code) {
  std::vector<std::size_t> last_use(code.buffers.size());
  for (std::size_t i = 0; i < code.instructions.size(); ++i) {
    for (const BufferId id : buffers_of(code.instructions[i])) last_use[id] = i;
  }

  std::vector<bool> placed(code.buffers.size());
  std::map<int64_t, BufferId> live;
  for (std::size_t i = 0; i < code.instructions.size(); ++i) {
    for (const BufferId id : buffers_of(code.instructions[i])) {
      Buffer& buffer = code.buffers[id];
      if (buffer.home != Buffer::Home::arena || buffer.bytes == 0 || placed[id]) continue;
      // The first gap that is large enough.
      for (const auto& [offset, other] : live) {
        if (offset - buffer.offset >= buffer.bytes) break;
        buffer.offset = round_up(offset + code.buffers[other].bytes, scratch_alignment);
      }
      placed[id] = true;
      live[buffer.offset] = id;
      code.arena_bytes =
          std::max(code.arena_bytes,
                   checked_add(checked_add(buffer.offset, buffer.bytes), scratch_alignment));
    }
    std::erase_if(live, [&](const auto& item) { return last_use[item.second] == i; });
  }
}

}  // namespace tarn::nn
