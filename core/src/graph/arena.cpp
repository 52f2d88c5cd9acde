#include <map>
#include <set>

#include "core/src/graph/program.hpp"

namespace tarn {
namespace {

/// Hands out runs of bytes, each from the smallest gap that fits, or else from the end.
class Gaps {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    const auto fit = by_length_.lower_bound({bytes, 0});
    if (fit == by_length_.end()) {
      const bool ends_in_gap =
          !by_start_.empty() && by_start_.rbegin()->first + by_start_.rbegin()->second == size_;
      const int64_t start = ends_in_gap ? by_start_.rbegin()->first : size_;
      if (ends_in_gap) remove(start);
      size_ = checked_add(start, bytes);
      return start;
    }
    const int64_t start = fit->second;
    if (const int64_t rest = remove(start) - bytes; rest > 0) give_back(start + bytes, rest);
    return start;
  }

  void give_back(int64_t start, int64_t bytes) {
    if (by_start_.contains(start + bytes)) bytes += remove(start + bytes);
    if (auto before = by_start_.lower_bound(start); before != by_start_.begin()) {
      --before;
      if (before->first + before->second == start) {
        start = before->first;
        bytes += remove(start);
      }
    }
    by_start_[start] = bytes;
    by_length_.emplace(bytes, start);
  }

 private:
  /// Returns the gap's length.
  int64_t remove(int64_t start) {
    const int64_t length = by_start_.extract(start).mapped();
    by_length_.erase({length, start});
    return length;
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_length_;
  int64_t size_ = 0;
};

/// A buffer's memory is free `delay` launches after its last use.
int64_t place_buffers(Code& code, std::size_t delay) {
  const auto each_buffer = [&](std::size_t i, const auto& visit) {
    const Launch& launch = code.launches[i];
    std::set<BufferId> ids;
    for (const auto* addresses : {&launch.inputs, &launch.outputs}) {
      for (const Address& address : *addresses) ids.insert(address.buffer);
    }
    if (launch.scratch) ids.insert(launch.scratch->buffer);
    for (const BufferId id : ids) {
      Buffer& buffer = code.buffers[id];
      if (buffer.home == Buffer::Home::arena && buffer.bytes > 0)
        visit(id, buffer,
              checked_mul(ceil_div(buffer.bytes, scratch_alignment), scratch_alignment));
    }
  };
  std::vector<std::size_t> last_use(code.buffers.size());
  for (std::size_t i = 0; i < code.launches.size(); ++i)
    each_buffer(i, [&](BufferId id, Buffer&, int64_t) { last_use[id] = i; });

  Gaps gaps;
  std::vector<bool> is_placed(code.buffers.size());
  for (std::size_t i = 0; i < code.launches.size(); ++i) {
    each_buffer(i, [&](BufferId id, Buffer& buffer, int64_t bytes) {
      if (!is_placed[id]) buffer.position = gaps.take(bytes);
      is_placed[id] = true;
    });
    if (i < delay) continue;
    each_buffer(i - delay, [&](BufferId id, Buffer& buffer, int64_t bytes) {
      if (last_use[id] == i - delay) gaps.give_back(buffer.position, bytes);
    });
  }
  return gaps.size();
}

}  // namespace

void lay_out_arena(Code& code) {
  // A launch that reuses memory must wait for all that used it before. A replay runs independent
  // launches side by side, so it is worth a little more memory to put that off.
  const int64_t least = place_buffers(code, 0);
  const int64_t allowed = least + least / 64 + (int64_t{16} << 20);
  code.arena_bytes = least;
  for (std::size_t delay = code.replays ? 64 : 0; delay > 0; delay /= 2) {
    code.arena_bytes = place_buffers(code, delay / 2);
    if (code.arena_bytes <= allowed) break;
  }
}

}  // namespace tarn
