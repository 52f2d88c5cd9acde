#pragma once

// The design "scatter", backward for a maximum: a block keeps its box of dx in shared memory, and
// adds each gradient to its winner, at a cost that does not grow with the window.
//
// Threads add in no particular order, so the sums are integers, to which the order makes no
// difference. A first pass finds the largest exponent among each cell's gradients, which fixes that
// cell's unit. A second one cuts each gradient into `limbs` digits of `limb_bits`, and adds those.

#include "block.cuh"

using Word = Bits<sizeof(Value)>;
inline constexpr int fraction_bits = is_same<Value, f32> ? 23 : 52;
/// The exponent of infinities and NaN, and that of 1.
inline constexpr u32 not_finite = is_same<Value, f32> ? 0xff : 0x7ff;
inline constexpr int bias = not_finite / 2;

inline u32 exponent_of(Value value) { return bit_cast<Word>(value) >> fraction_bits & not_finite; }
inline Value two_to(int power) { return bit_cast<Value>(Word(power + bias) << fraction_bits); }

/// A cell's gradients are below 4 times 2 to this power, whose inverse is a normal number too.
inline int power_of(u32 largest_exponent) {
  return min(max(int(largest_exponent) - bias, 1 - bias), bias - 1);
}

/// A gradient, and the cell that gets it.
struct Share {
  static constexpr SharedAddress nowhere = ~0u;

  Value dy;
  SharedAddress cell;
};

/// For each cell of the box, its largest exponent and, in arrays after that, the sums of digits.
class Tallies {
 public:
  explicit Tallies(const Block& block)
      : exponents(shared_view<u32>(block.axes, middle_buffer, block.targets)),
        array_bytes_(exponents.pitch[outer] * block.axes[outer].is.box * sizeof(u32)) {
    const int bytes = (1 + limbs) * array_bytes_;
    for (int at = threadIdx.x * chunk_bytes; at < bytes; at += block.axes.threads() * chunk_bytes)
      write_if(true, SharedAddress(exponents.first + at), Words<chunk_bytes>{});
  }

  SharedView<u32> exponents;

  void announce(const Share& share) const {
    atomic_max_if(share.cell != Share::nowhere, share.cell, exponent_of(share.dy));
  }

  void add(const Share& share) const {
    if (share.cell == Share::nowhere) return;
    const u32 largest = read_if(true, share.cell, u32{});
    Value rest = share.dy * two_to(-power_of(largest)) * two_to(limb_bits - 2);
    unrolled<limbs>([&](int limb) {
      const Value digit = rint(rest);
      rest = (rest - digit) * two_to(limb_bits);
      // In a cell that is not finite, the first limb counts +inf, the second -inf, and both NaN.
      const bool is_counted = !isfinite(share.dy) & !(limb == 0 ? share.dy < 0 : share.dy > 0);
      const int term = largest == not_finite ? is_counted : int(digit);
      atomic_add_if(term != 0, share.cell + (1 + limb) * array_bytes_, term);
    });
  }

  Array<Value, lanes> totals(const Place& place) const {
    const auto arrays = generate<1 + limbs>([&](int i) {
      SharedView<u32> array = exponents;
      array.first += i * array_bytes_;
      return array.load(place);
    });
    return generate<lanes>([&](int lane) {
      const auto digits = [&](int limb) { return Value(int(arrays[1 + limb][lane])); };
      const Value infinity = two_to(bias + 1);
      if (arrays[0][lane] == not_finite)
        return (digits(0) > 0 ? infinity : 0) - (digits(1) > 0 ? infinity : 0);
      Value sum = digits(limbs - 1);
      unrolled<limbs - 1>(
          [&](int i) { sum = fma(sum, two_to(-limb_bits), digits(limbs - 2 - i)); });
      return sum * two_to(2 - limb_bits) * two_to(power_of(arrays[0][lane]));
    });
  }

 private:
  u32 array_bytes_;
};

/// Moves `place` from a window to its winner. Says whether that is one of its own cells, and in
/// this block's box.
inline bool find_winner(const Block& block, Winner winner, Place& place) {
  const Index cells = block.axes.label_pitch(depth) * block.axes[depth].inputs();
  bool found = labels == Label::tap || u64(i64(winner)) < u64(cells);
  Index rest = found ? winner : 0;
  for_axes<width, depth>([&](int a) {
    const Axis axis = block.axes[a];
    const Index start = axis.start(place[a].value());
    Index cell;
    if (labels == Label::tap) {
      cell = start + Unsigned(rest) % Unsigned(axis.is.kernel) * axis.dilation();
      rest = Unsigned(rest) / Unsigned(axis.is.kernel);
    } else {
      cell = take_digit(rest, axis.is.input);
      Index offset = cell - start;
      found &= Unsigned(offset) < Unsigned(axis.stop(place[a].value()) - start);
      if (dilated) found &= take_digit(offset, axis.is.dilation) == 0;
    }
    const Index begin = block.targets.begin[a];
    // The tap of an empty window lies outside the plane.
    if (labels == Label::tap || !fixed || axis.is.boxes.value > 1)
      found &= Unsigned(cell - begin) < Unsigned(block.targets.end[a] - begin);
    place[a] = {cell};
  });
  return found;
}

/// A thread takes strips of windows, and loads a batch of them at a time.
using Strip = Tile<Pass::early>;
inline constexpr int batch_shares = held_shares / 2;
inline constexpr int batch_windows = batch_shares / lanes;
static_assert(batch_windows % Strip::cells == 0);

/// `first` is the number of this thread's first strip.
inline Array<Share, batch_shares> load_batch(const Block& block, const Tallies& tallies, int first,
                                             int batch) {
  struct Loaded {
    Place output;
    bool exists;
    Pack<Element> dy;
    Pack<Winner> winners;
  };
  const auto windows = generate<batch_windows>([&](int i) {
    const int window = batch * batch_windows + i;
    Place top;
    bool exists = block.locate_tile(Pass::early, block.sources,
                                    first + window / Strip::cells * block.axes.threads(), top);
    const Place output = Strip::place(top, window % Strip::cells);
    for_axes<depth, width>([&](int a) {
      if (output[a].offset > 0) exists &= output[a].value() < block.sources.end[a];
    });
    return Loaded{output, exists, block.source.load(output, exists),
                  block.winners.load(output, exists)};
  });
  return generate<batch_shares>([&](int i) {
    const Loaded& window = windows[i / lanes];
    const int lane = i % lanes;
    Place cell = window.output;
    const bool found = window.exists & find_winner(block, window.winners[lane], cell);
    const SharedAddress address = tallies.exponents[cell] + lane * sizeof(u32);
    return Share{widen(window.dy[lane]), found ? address : Share::nowhere};
  });
}

__global__ void __launch_bounds__(most_threads, least_blocks)
    scatter_gradient(const __grid_constant__ Call call,
                     const __grid_constant__ GivenGeometry given) {
  const Block block(Axes(given), call);
  const Tallies tallies(block);
  const int strips = block.tile_count(Pass::early);
  const int held_strips = 2 * batch_windows / Strip::cells * block.axes.threads();

  Array<Array<Share, batch_shares>, 2> held;
  const auto share = [&](int i) -> Share& { return held[i / batch_shares][i % batch_shares]; };
  const auto load = [&](int done) {
    held = generate<2>([&](int i) { return load_batch(block, tallies, done + threadIdx.x, i); });
    // Neighbours mostly have the same winner, and atomic operations on one cell take turns.
    unrolled<held_shares - lanes>([&](int i) {
      Share& early = share(i);
      Share& late = share(i + lanes);
      if ((i + lanes) / lanes % Strip::cells == 0 || early.cell != late.cell) return;
      late.dy += early.dy;
      early.cell = Share::nowhere;
    });
  };

  __syncthreads();
  int done = -held_strips;
#pragma unroll 1
  do {
    load(done += held_strips);
    unrolled<held_shares>([&](int i) { tallies.announce(share(i)); });
  } while (done + held_strips < strips);
  __syncthreads();
  // Going back starts with the shares that are still in registers, which mostly are all.
#pragma unroll 1
  for (;; load(done -= held_strips)) {
    unrolled<held_shares>([&](int i) { tallies.add(share(i)); });
    if (done == 0) break;
  }
  __syncthreads();
  block.for_each_tile(Pass::last, block.targets, [&](const Place& cell) {
    const auto totals = tallies.totals(cell);
    block.store_gradient(cell, true, [&](int lane) { return totals[lane]; });
  });
}
