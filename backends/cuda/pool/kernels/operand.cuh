#pragma once

// A block's share of a tensor, used where it lies or staged in shared memory.
//
// A box is some contiguous runs. Each has the same misalignment in shared memory as in global
// memory, so whatever the widths and the pointers, all but its ends move in whole chunks.

#include "view.cuh"

/// Whether this thread takes part in moving chunks.
inline bool moves_chunks() { return !bulk || threadIdx.x < 32; }

inline int misalignment(GlobalAddress address) { return address % chunk_bytes; }

template <class T, int buffer, bool staged, bool holds_sources>
class Operand : public View<T, Select<staged, SharedAddress, GlobalAddress>> {
 public:
  Operand(const Axes& axes, const Box& box, const void* tensor, i64 first_plane, i64 planes)
      : axes_(axes), box_(box) {
    Index cells = 1;
    Index first = 0;
    for_axes<channel, outer>([&](int axis) {
      global_.pitch[axis] = cells;
      first += box.begin[axis] * cells;
      if (axis != outer) cells *= box.extent[axis];
    });
    const auto start = reinterpret_cast<GlobalAddress>(tensor);
    const u64 plane_bytes = u64(cells) * sizeof(T);
    global_.first = start + first_plane * plane_bytes + u64(first) * sizeof(T);
    global_.begin = box.begin;
    global_.planes = box.end[outer];

    if constexpr (staged) {
      const u32 lead = global_.first & (axes.geometry.congruence - 1);
      static_cast<SharedView<T>&>(*this) = shared_view<T>(axes, buffer, box, lead);
      const auto is_ragged = [&](i64 planes_between, GlobalAddress end) {
        return planes_between * plane_bytes < chunk_bytes && misalignment(end) != 0;
      };
      at_ragged_end_ =
          is_ragged(first_plane, start) ||
          is_ragged(planes - first_plane - box.end[outer], start + planes * plane_bytes);
    } else {
      static_cast<View<T, GlobalAddress>&>(*this) = global_;
    }
  }

  /// Takes the neighbours in a run's first and last chunk along, unless the tensor may end in one.
  void start_fetching() const {
    if constexpr (staged) {
      move_chunks<true>(at_ragged_end_);
      if (at_ragged_end_) move_ends<true>(movers());
    }
  }

  void start_flushing() const {
    if constexpr (staged) move_chunks<false>(true);
  }

  /// Writes the cells that fill no whole chunk.
  void flush_ends() const {
    if constexpr (staged) {
      int ragged = misalignment(global_.first) | run_bytes();
      for_axes<outer, width>([&](int axis) {
        if (axis < axes_.geometry.run_axis) ragged |= global_.pitch[axis] * sizeof(T);
      });
      if (ragged % chunk_bytes != 0) move_ends<false>(axes_.threads());
    }
  }

 private:
  Index size(int axis) const { return box_.end[axis] - box_.begin[axis]; }
  int movers() const { return bulk ? 32 : axes_.threads(); }

  int run_bytes() const {
    int cells = 0;
    for_axes<outer, channel>([&](int axis) {
      if (axis == axes_.geometry.run_axis) cells = size(axis) * global_.pitch[axis];
    });
    return cells * sizeof(T);
  }

  /// The whole chunks in a run, or else all that it touches, in bytes from its start.
  Span chunks_of(GlobalAddress run, bool only_whole) const {
    constexpr int last = chunk_bytes - 1;
    const int lead = misalignment(run);
    return {((lead + (only_whole ? last : 0)) & ~last) - lead,
            ((lead + run_bytes() + (only_whole ? 0 : last)) & ~last) - lead};
  }

  /// Shares `pieces` calls for each run among the first `threads` threads.
  template <class Visit>
  void for_each_piece(int threads, const Divisor& pieces, const Visit& visit) const {
    const auto runs = [&](int axis) -> const Divisor& {
      return holds_sources ? axes_[axis].is.source_runs : axes_[axis].is.target_runs;
    };
    int count = pieces.value;
    for_axes<outer, width>([&](int axis) { count *= runs(axis).value; });
#pragma unroll(bulk ? 1 : 2)
    for (int item = threadIdx.x; item < count; item += threads) {
      Index rest = item;
      const int piece = take_digit(rest, pieces);
      Index global = 0;
      u32 shared = 0;
      bool exists = run_bytes() > 0;
      for_axes<width, outer>([&](int axis) {
        const Index step = take_digit(rest, runs(axis));
        exists &= step < size(axis);
        global += step * global_.pitch[axis];
        shared += step * this->pitch[axis];
      });
      visit(exists, global_.first + u64(global) * sizeof(T), this->first + shared * u32{sizeof(T)},
            piece);
    }
  }

  template <bool fetching>
  void move_chunks(bool only_whole) const {
    const auto move = [&](bool exists, GlobalAddress global, SharedAddress shared, int piece) {
      const Span chunks = chunks_of(global, only_whole);
      const int at = chunks.begin + piece * chunk_bytes;
      const bool wanted = exists & (at < chunks.end);
      if constexpr (bulk && fetching) {
        if (wanted) CopyEngine::start_fetching(shared + at, global + at, chunks.end - at);
      } else if constexpr (bulk) {
        if (wanted) CopyEngine::start_flushing(global + at, shared + at, chunks.end - at);
      } else if constexpr (fetching) {
        start_fetching_chunk(wanted, shared + at, global + at);
      } else {
        copy_if<chunk_bytes>(wanted, global + at, shared + at);
      }
    };
    for_each_piece(movers(), bulk ? Divisor{} : axes_.geometry.chunks[buffer], move);
  }

  template <bool fetching>
  void move_ends(int threads) const {
    constexpr int per_chunk = chunk_bytes / sizeof(T);
    const auto move = [&](bool exists, GlobalAddress global, SharedAddress shared, u32 piece) {
      const Span chunks = chunks_of(global, true);
      const bool in_front = piece < per_chunk;
      const int at = (in_front ? 0 : max(chunks.begin, chunks.end)) + piece % per_chunk * sizeof(T);
      const bool wanted = exists && at < run_bytes() && (!in_front || at < chunks.begin);
      if constexpr (fetching) {
        copy_if<sizeof(T)>(wanted, shared + at, global + at);
      } else {
        copy_if<sizeof(T)>(wanted, global + at, shared + at);
      }
    };
    constexpr Divisor both_ends = make_divisor(2 * per_chunk);
    for_each_piece(threads, both_ends, move);
  }

  Axes axes_;
  Box box_;
  View<T, GlobalAddress> global_;
  bool at_ragged_end_ = false;
};
