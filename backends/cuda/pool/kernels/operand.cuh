#pragma once

// A block's share of a tensor, read and written in place or staged in shared memory.

#include "memory.cuh"
#include "windows.cuh"

/// A thread works on `lanes` values at once: neighbouring channels, or one cell of several planes.
inline constexpr int lane_axis = lanes_are_planes ? outer : channel;

/// One value for each lane, as they lie in memory.
template <class T>
struct Pack {
  /// Lanes that move together are one piece.
  static constexpr bool in_one_piece = !lanes_are_planes && aligned;
  static constexpr int pieces = in_one_piece ? 1 : lanes;
  static constexpr int piece_bytes = lanes / pieces * sizeof(T);

  Array<Words<piece_bytes>, pieces> words;

  /// A lane of up to four bytes, in the low end of a word.
  u32 bits(int lane) const {
    if (!in_one_piece || piece_bytes == sizeof(T)) return words[lane][0];
    return words[0][byte(lane) / 4] >> byte(lane) % 4 * 8 & Bits<sizeof(T)>(~0u);
  }

  /// A lane of up to two bytes and the next, as the halves of a word.
  u32 halves(int lane) const {
    if (!in_one_piece) return __byte_perm(words[lane][0], words[lane + 1][0], 0x5410);
    const u32 word = words[0][byte(lane) / 4];
    return sizeof(T) == 2 ? word : __byte_perm(word, 0, lane % 4 == 0 ? 0x4140 : 0x4342);
  }

  T operator[](int lane) const {
    if constexpr (sizeof(T) == 8) {
      const u32* pair = &words[in_one_piece ? 0 : lane][byte(lane) / 4];
      return bit_cast<T>(pair[0] | u64{pair[1]} << 32);
    } else {
      return bit_cast<T>(static_cast<Bits<sizeof(T)>>(bits(lane)));
    }
  }

  template <class Make>
  static Pack of(const Make& make) {
    Pack pack{};
    unrolled<lanes>([&](int lane) {
      const auto value = bit_cast<Bits<sizeof(T)>, T>(make(lane));
      u32* word = &pack.words[in_one_piece ? 0 : lane][byte(lane) / 4];
      word[0] |= u32(value) << byte(lane) % 4 * 8;
      if constexpr (sizeof(T) == 8) word[1] = value >> 32;
    });
    return pack;
  }

  /// Where a lane starts in its piece.
  static constexpr int byte(int lane) { return in_one_piece ? lane * sizeof(T) : 0; }
};

/// Some cells of a tensor with the given extents. Planes count from the block's first.
struct Box {
  Coordinates begin{};
  Coordinates end{1, 1, 1, 1, 1};
  Coordinates extent{1, 1, 1, 1, 1};
};

/// The cells of a box, in shared or global memory.
template <class T, bool shared>
struct View {
  T* first;
  Coordinates begin;
  Coordinates pitch{};
  /// Lanes may run past the last plane, for which only shared memory has room.
  Index planes = 0;

  T* operator[](const Place& place) const {
    Index base = 0;
    Index offset = 0;
    for_axes<outer, channel>([&](int axis) {
      base += (place[axis].base - begin[axis]) * pitch[axis];
      offset += place[axis].offset * pitch[axis];
    });
    return first + base + offset;
  }

  /// Reads nothing, and gives `pack`, unless the place is `present`.
  Pack<T> load(const Place& place, bool present = true, Pack<T> pack = {}) const {
    const T* cell = (*this)[place];
    unrolled<Pack<T>::pieces>([&](int i) {
      load_if<shared, Pack<T>::piece_bytes>(present & has_lane(place, i), pack.words[i].items,
                                            cell + i * pitch[lane_axis]);
    });
    return pack;
  }

  void store(const Place& place, const Pack<T>& pack, bool present = true) const {
    T* cell = (*this)[place];
    unrolled<Pack<T>::pieces>([&](int i) {
      store_if<shared, Pack<T>::piece_bytes>(present & has_lane(place, i),
                                             cell + i * pitch[lane_axis], pack.words[i].items);
    });
  }

  bool has_lane(const Place& place, int lane) const {
    return shared || !lanes_are_planes || lane == 0 || place[outer].base + lane < planes;
  }
};

template <class T>
View<T, true> shared_view(const Axes& axes, int buffer, const Box& box, int lead_bytes = 0) {
  View<T, true> view{
      reinterpret_cast<T*>(shared_memory + axes.geometry.offset[buffer] + lead_bytes), box.begin};
  for_axes<outer, channel>([&](int axis) { view.pitch[axis] = axes[axis].is.pitch[buffer]; });
  // Saying so makes steps along it constants, also where the geometry is not.
  if (buffer != middle_buffer) view.pitch[is_unit[channel] ? width : channel] = 1;
  return view;
}

inline int misalignment(const void* pointer) {
  return reinterpret_cast<u64>(pointer) % chunk_bytes;
}

/// Whether this thread takes part in moving chunks.
inline bool moves_chunks() { return !bulk || threadIdx.x < 32; }

/// A staged cell has the same misalignment in shared memory as in global memory. So whatever the
/// widths and the pointers, all but the ends of a contiguous run move in whole chunks.
template <class T, int buffer, bool staged, bool holds_sources>
class Operand : public View<T, staged> {
 public:
  Operand(const Axes& axes, const Box& box, const void* tensor, i64 first_plane, i64 planes)
      : axes_(axes), box_(box) {
    Index size = 1;
    Index first = 0;
    for_axes<channel, outer>([&](int axis) {
      global_.pitch[axis] = size;
      first += box.begin[axis] * size;
      if (axis != outer) size *= box.extent[axis];
    });
    T* begin = static_cast<T*>(const_cast<void*>(tensor));
    const auto is_ragged = [&](i64 planes_between, const T* end) {
      return planes_between * size * sizeof(T) < chunk_bytes && misalignment(end) != 0;
    };
    at_ragged_end_ = is_ragged(first_plane, begin) ||
                     is_ragged(planes - first_plane - box.end[outer], begin + planes * size);
    global_.first = begin + first_plane * size + first;
    global_.begin = box.begin;
    global_.planes = box.end[outer];
    if constexpr (staged) {
      const int lead = reinterpret_cast<u64>(global_.first) & (axes.geometry.congruence - 1);
      static_cast<View<T, true>&>(*this) = shared_view<T>(axes, buffer, box, lead);
    } else {
      static_cast<View<T, false>&>(*this) = global_;
    }
  }

  /// Takes the neighbours in a run's first and last chunk along, unless the tensor ends in one.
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
  static u8* bytes(const T* pointer) { return reinterpret_cast<u8*>(const_cast<T*>(pointer)); }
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
  Span chunks_of(const u8* run, bool only_whole) const {
    constexpr int last = chunk_bytes - 1;
    const int lead = misalignment(run);
    return {((lead + (only_whole ? last : 0)) & ~last) - lead,
            ((lead + run_bytes() + (only_whole ? 0 : last)) & ~last) - lead};
  }

  /// Shares `pieces` calls for each contiguous run of the box among the first `threads` threads.
  template <class Visit>
  void for_each_piece(int threads, const Divisor& pieces, Visit visit) const {
    const auto runs = [&](int axis) -> const Divisor& {
      return holds_sources ? axes_[axis].is.source_runs : axes_[axis].is.target_runs;
    };
    int count = pieces.value;
    for_axes<outer, width>([&](int axis) { count *= runs(axis).value; });
#pragma unroll 1
    for (int item = threadIdx.x; item < count; item += threads) {
      Index rest = item;
      const int piece = take_digit(rest, pieces);
      Index global = 0;
      Index shared = 0;
      bool exists = run_bytes() > 0;
      for_axes<width, outer>([&](int axis) {
        const Index step = take_digit(rest, runs(axis));
        exists &= step < size(axis);
        global += step * global_.pitch[axis];
        shared += step * this->pitch[axis];
      });
      if (exists) visit(bytes(global_.first + global), bytes(this->first + shared), piece);
    }
  }

  template <bool fetching>
  void move_chunks(bool only_whole) const {
    const Divisor pieces = bulk ? Divisor{} : axes_.geometry.chunks[buffer];
    for_each_piece(movers(), pieces, [&](u8* global, u8* shared, int i) {
      const Span chunks = chunks_of(global, only_whole);
      const int at = chunks.begin + i * chunk_bytes;
      if (at >= chunks.end) return;
      if constexpr (bulk && fetching) {
        CopyEngine::start_fetching(shared + at, global + at, chunks.end - at);
      } else if constexpr (bulk) {
        CopyEngine::start_flushing(global + at, shared + at, chunks.end - at);
      } else if constexpr (fetching) {
        start_fetching_chunk(shared + at, global + at);
      } else {
        copy_chunk(global + at, shared + at);
      }
    });
  }

  template <bool fetching>
  void move_ends(int threads) const {
    constexpr int per_chunk = chunk_bytes / sizeof(T);
    constexpr Divisor both_ends = make_divisor(2 * per_chunk);
    for_each_piece(threads, both_ends, [&](u8* global, u8* shared, u32 i) {
      const Span chunks = chunks_of(global, true);
      const bool in_front = i < per_chunk;
      const int at = (in_front ? 0 : max(chunks.begin, chunks.end)) + i % per_chunk * sizeof(T);
      if (at >= run_bytes() || (in_front && at >= chunks.begin)) return;
      *reinterpret_cast<T*>((fetching ? shared : global) + at) =
          *reinterpret_cast<const T*>((fetching ? global : shared) + at);
    });
  }

  Axes axes_;
  Box box_;
  bool at_ragged_end_;
  View<T, false> global_;
};
