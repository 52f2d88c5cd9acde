#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

#include "core/src/graph/program.hpp"

namespace tarn {
namespace {

constexpr int64_t spare_bytes = int64_t{16} << 20;

/// A buffer of the arena, and the first and the last launch that use it.
struct Lifetime {
  Buffer* buffer;
  int64_t bytes;
  std::size_t first;
  std::size_t last;
  int64_t position = 0;
};

/// The largest first, since small ones fit into the gaps that those leave.
std::vector<Lifetime> lifetimes_of(Code& code) {
  std::vector<Lifetime> all(code.buffers.size());
  for (std::size_t i = 0; const Launch& launch : code.launches) {
    const auto use = [&](const Address& address) {
      const BufferId id = code.buffers[address.buffer].whole.value_or(address.buffer);
      Lifetime& own = all[id];
      Buffer& buffer = code.buffers[id];
      if (buffer.home != Buffer::Home::arena) return;
      own = {&buffer, checked_mul(ceil_div(buffer.bytes, scratch_alignment), scratch_alignment),
             own.buffer != nullptr ? own.first : i, i};
    };
    std::ranges::for_each(launch.inputs, use);
    std::ranges::for_each(launch.outputs, use);
    if (launch.scratch) use(*launch.scratch);
    ++i;
  }
  std::erase_if(all, [](const Lifetime& each) { return each.bytes == 0; });
  std::ranges::sort(all, {}, [](const Lifetime& each) {
    return std::tuple(-each.bytes, each.first, each.buffer);
  });
  return all;
}

/// Lets the buffers of at most `most_bytes` live a while longer, wherever that hardly raises the
/// peak.
std::vector<Lifetime> prolonged(std::vector<Lifetime> lifetimes, std::size_t launches,
                                int64_t most_bytes) {
  constexpr std::size_t most_launches = 32;
  std::vector<int64_t> live(launches + 1);
  for (const Lifetime& each : lifetimes) {
    live[each.first] += each.bytes;
    live[each.last + 1] -= each.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const int64_t allowed = std::ranges::max(live) + spare_bytes / 2;
  for (Lifetime& each : std::views::reverse(lifetimes)) {
    if (each.bytes > most_bytes) break;
    const std::size_t end = std::min(each.last + most_launches, launches - 1);
    while (each.last < end && live[each.last + 1] + each.bytes <= allowed)
      live[++each.last] += each.bytes;
  }
  return lifetimes;
}

/// Puts each at the lowest place that is free for all its life, and returns the arena's size.
int64_t place(const std::vector<Lifetime>& lifetimes) {
  int64_t size = 0;
  // In the order of their positions.
  std::vector<Lifetime> placed;
  for (Lifetime own : lifetimes) {
    for (const Lifetime& other : placed) {
      if (other.position - own.position >= own.bytes) break;
      if (other.first <= own.last && own.first <= other.last)
        own.position = std::max(own.position, other.position + other.bytes);
    }
    own.buffer->position = own.position;
    size = std::max(size, checked_add(own.position, own.bytes));
    placed.insert(std::ranges::upper_bound(placed, own.position, {}, &Lifetime::position), own);
  }
  return size;
}

void place_whole_buffers(Code& code) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(code);
  const int64_t least = code.arena_bytes = place(lifetimes);
  if (!code.replays || lifetimes.empty()) return;
  // A launch that reuses memory must wait for all that used it before. A replay runs independent
  // launches side by side, so it is worth a little more memory to put that off.
  int64_t most_bytes = lifetimes.front().bytes;
  do {
    code.arena_bytes = place(prolonged(lifetimes, code.launches.size(), most_bytes));
    most_bytes /= 2;
  } while (code.arena_bytes - least > least / 256 + spare_bytes);
}

}  // namespace

void lay_out_arena(Code& code) {
  place_whole_buffers(code);
  for (Buffer& buffer : code.buffers) {
    if (buffer.whole) buffer.position += code.buffers[*buffer.whole].position;
  }
}

}  // namespace tarn
