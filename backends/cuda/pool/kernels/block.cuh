#pragma once

// The frame of every pooling kernel. A block owns a box of target cells: it fetches the sources
// that they need, shares the box among its threads tile by tile, and flushes the targets.

#include "operand.cuh"

/// Which box a block has.
struct Assignment {
  i64 first_plane;
  /// The box's number, and the block's among those that share its windows.
  u32 box;
  u32 part;
  Box targets;
  Box sources;

  Assignment(const Axes& axes, const Call& call) {
    const int split_axis = unrolls_windows || backward ? outer : axes.geometry.split_axis;
    const u32 parts = split_axis == outer || call.finishing ? 1 : call.parts;
    box = blockIdx.x / parts;
    part = blockIdx.x % parts;

    Index rest = box;
    for_axes<channel, depth>([&](int a) {
      const Axis axis = axes[a];
      const Index begin = take_digit(rest, axis.is.boxes) * axis.is.box;
      // Tiles read as if the last box were as large as the others.
      const Span full{begin, begin + axis.is.box};
      Span read = a == channel ? Span{begin, min(full.end, axis.sources())}
                  : backward   ? axis.covering(full)
                               : axis.read_by(full);
      if (a == split_axis) {
        read.begin = min(read.begin + static_cast<Index>(part * call.part_length), read.end);
        read.end = min(read.begin + static_cast<Index>(call.part_length), read.end);
      } else if (axis.is.boxes.value == 1) {
        read = {0, axis.sources()};
      }
      set(targets, a, {begin, min(full.end, axis.targets())}, axis.targets());
      set(sources, a, read, axis.sources());
    });
    const Index most_planes = axes[outer].is.box;
    first_plane = i64{rest} * most_planes;
    const Index planes = min(call.planes - first_plane, i64{most_planes});
    set(targets, outer, {0, planes}, most_planes);
    set(sources, outer, {0, planes}, most_planes);
  }

  static void set(Box& box, int axis, Span span, Index extent) {
    box.begin[axis] = span.begin;
    box.end[axis] = span.end;
    box.extent[axis] = extent;
  }
};

/// A kernel with two passes pools some axes early, into the middle buffer, and the others last.
enum class Pass { early, last };

constexpr bool pools(Pass pass, int axis) { return is_early[axis] == (pass == Pass::early); }
constexpr Taps taps_of(Pass pass, int axis) { return pools(pass, axis) ? taps[axis] : Taps{}; }
constexpr int tile_of(Pass pass, int axis) { return pools(pass, axis) ? tile[axis] : 1; }

/// What a step along an axis adds to a tap.
constexpr int tap_pitch(int axis) {
  return (axis < height ? taps[height].kernel : 1) * (axis < width ? taps[width].kernel : 1);
}

/// Whether a place lies within the tensor of `box`. Only the axes of a pass can lead outside.
inline bool is_inside(Pass pass, const Place& place, const Box& box) {
  bool inside = true;
  for_axes<depth, width>([&](int axis) {
    if (pools(pass, axis)) inside &= place[axis].within(box.extent[axis]);
  });
  return inside;
}

/// The cells that one thread produces at a time.
template <Pass pass>
struct Tile {
  static constexpr int deep = tile_of(pass, depth);
  static constexpr int high = tile_of(pass, height);
  static constexpr int wide = tile_of(pass, width);
  static constexpr int cells = deep * high * wide;

  /// The place of a cell by its row-major number.
  static Place place(const Place& first, int cell) {
    return moved(first, cell / (high * wide), cell / wide % high, cell % wide);
  }
};

struct Block : Assignment {
  Axes axes;
  const Call& call;
  Operand<Element, source_buffer, stages_sources, true> source;
  Operand<Result, target_buffer, stages_targets, false> target;
  Operand<Winner, winners_buffer, backward ? stages_sources : stages_targets, backward> winners;
  Operand<Result, old_buffer, stages_targets, false> old;

  Block(const Axes& geometry, const Call& arguments)
      : Assignment(geometry, arguments),
        axes(geometry),
        call(arguments),
        source(axes, sources, call.source, first_plane, call.planes),
        target(axes, targets, call.target, first_plane, call.planes),
        winners(axes, backward ? sources : targets, call.winners, first_plane, call.planes),
        old(axes, targets, call.target, first_plane, call.planes) {
    __builtin_assume(threadIdx.x < axes.threads());
    await_earlier_kernels();
  }

  void fetch() const {
    if (!stages_sources && !(stages_targets && accumulates)) return;
    if (moves_chunks()) {
      if (bulk) CopyEngine::open();
      source.start_fetching();
      if (backward && labels != Label::none) winners.start_fetching();
      if (accumulates) old.start_fetching();
    }
    bulk ? CopyEngine::await_fetches() : await_chunks();
  }

  void flush() const {
    if (!stages_targets) return;
    constexpr bool has_winners = !backward && labels != Label::none;
    if (bulk) CopyEngine::publish();
    __syncthreads();
    if (moves_chunks()) {
      target.start_flushing();
      if (has_winners) winners.start_flushing();
    }
    target.flush_ends();
    if (has_winners) winners.flush_ends();
    if (bulk && moves_chunks()) CopyEngine::await_flushes();
  }

  /// Stores `gradient(lane)` plus the part of the old dx that stays.
  template <class Gradient>
  void store_gradient(const Place& place, bool present, Gradient gradient) const {
    using Real = decltype(gradient(0));
    const auto before = accumulates ? old.load(place, present) : Pack<Result>{};
    const auto total = [&](int lane) {
      const Real sum = gradient(lane);
      return narrow<Result>(accumulates ? fma(Real(call.factor), Real(widen(before[lane])), sum)
                                        : sum);
    };
    target.store(place, Pack<Result>::of(total), present);
  }

  const Divisor& tiles(Pass pass, int axis) const {
    return pass == Pass::last ? axes[axis].is.tiles : axes[axis].is.early_tiles;
  }

  int tile_count(Pass pass) const {
    int count = 1;
    for_axes<outer, channel>([&](int axis) { count *= tiles(pass, axis).value; });
    return count;
  }

  /// Finds the first cell of a tile by its row-major number, and says if `box` holds it.
  bool locate_tile(Pass pass, const Box& box, Index number, Place& first) const {
    bool exists = true;
    const Index plane = planes_first ? take_digit(number, tiles(pass, outer)) : 0;
    if (planes_first) exists = number < tile_count(pass) / tiles(pass, outer).value;
    for_axes<channel, outer>([&](int axis) {
      const int cells = axis == lane_axis ? lanes : tile_of(pass, axis);
      const Index step = axis != outer  ? take_digit(number, tiles(pass, axis))
                         : planes_first ? plane
                                        : number;
      first[axis] = {box.begin[axis] + step * cells, 0, (box.extent[axis] - 1) / cells * cells};
      exists &= first[axis].base < box.end[axis];
    });
    return exists;
  }

  /// Calls `visit` with the first cell of each tile that falls to this thread.
  template <class Visit>
  void for_each_tile(Pass pass, const Box& box, Visit visit) const {
#pragma unroll 1
    for (int number = threadIdx.x; number < tile_count(pass); number += axes.threads()) {
      Place first;
      if (locate_tile(pass, box, number, first)) visit(first);
    }
  }

  /// The cells between two passes: targets along the axes of the early one, and else sources.
  Box middle_box() const {
    Box box = sources;
    for_axes<outer, channel>([&](int axis) {
      if (is_early[axis])
        set(box, axis, {targets.begin[axis], targets.end[axis]}, targets.extent[axis]);
    });
    return box;
  }
};
