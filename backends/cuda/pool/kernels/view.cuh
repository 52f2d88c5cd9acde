#pragma once

// Reading and writing the lanes of a cell, in shared or global memory.

#include "memory.cuh"
#include "windows.cuh"

/// A thread works on `lanes` values at once: neighbouring channels, or one cell of several planes.
inline constexpr int lane_axis = lanes_are_planes ? outer : channel;

/// One value for each lane, as they lie in memory.
template <class T, int count = lanes>
struct Pack {
  /// Lanes that move together are one piece.
  static constexpr bool in_one_piece = !lanes_are_planes && aligned;
  static constexpr int pieces = in_one_piece ? 1 : count;
  static constexpr int piece_bytes = count / pieces * sizeof(T);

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
    unrolled<count>([&](int lane) {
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

/// The cells of a box, somewhere in memory.
template <class T, class Address>
struct View {
  static constexpr u32 cell_bytes = sizeof(T);

  Address first;
  Coordinates begin;
  Coordinates pitch{};
  /// Lanes may run past the last plane, for which only shared memory has room.
  Index planes = 0;

  Address operator[](const Place& place) const {
    Index base = 0;
    Index offset = 0;
    for_axes<outer, channel>([&](int axis) {
      base += (place[axis].base - begin[axis]) * pitch[axis];
      offset += place[axis].offset * pitch[axis];
    });
    return sealed(first + Address(base) * cell_bytes) + Address(offset) * cell_bytes;
  }

  Address lane_offset(int lane) const { return Address(lane * pitch[lane_axis]) * cell_bytes; }

  /// Reads nothing, and gives `pack`, unless the place is `present`.
  Pack<T> load(const Place& place, bool present = true, Pack<T> pack = {}) const {
    const Address cell = (*this)[place];
    unrolled<Pack<T>::pieces>([&](int i) {
      load_if<Pack<T>::piece_bytes>(present & has_lane(place, i), pack.words[i].items,
                                    cell + lane_offset(i));
    });
    return pack;
  }

  template <int count>
  void store(const Place& place, const Pack<T, count>& pack, bool present = true) const {
    const Address cell = (*this)[place];
    unrolled<Pack<T, count>::pieces>([&](int i) {
      store_if<Pack<T, count>::piece_bytes>(present & has_lane(place, i), cell + lane_offset(i),
                                            pack.words[i].items);
    });
  }

  bool has_lane(const Place& place, int lane) const {
    if constexpr (is_same<Address, SharedAddress> || !lanes_are_planes) return true;
    return lane == 0 || place[outer].base + lane < planes;
  }
};

template <class T>
using SharedView = View<T, SharedAddress>;

/// A box in one of the buffers, from `lead` bytes after its start.
template <class T>
SharedView<T> shared_view(const Axes& axes, int buffer, const Box& box, u32 lead = 0) {
  SharedView<T> view{in_shared(axes.geometry.offset[buffer] + lead), box.begin};
  for_axes<outer, channel>([&](int axis) { view.pitch[axis] = axes[axis].is.pitch[buffer]; });
  // Saying so makes steps along it constants, also where the geometry is not.
  if (buffer != middle_buffer) view.pitch[is_unit[channel] ? width : channel] = 1;
  return view;
}
