#pragma once

// Which launches get in each other's way.

#include "core/src/graph/program.hpp"

namespace tarn {

/// Whether `result` can be made in the memory of `input`, which is laid out like it.
bool may_overwrite(const Code& code, BufferId input, BufferId result);
void rename_buffer(Code& code, BufferId from, BufferId to);

/// For each of some of its launches, the fewest earlier ones that it must wait for. The arena must
/// be laid out.
std::vector<std::vector<std::size_t>> predecessors(const Code& code,
                                                   std::span<const Launch> launches);

}  // namespace tarn
