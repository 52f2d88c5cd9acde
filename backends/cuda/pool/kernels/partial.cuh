#pragma once

// What is known about a window after some of its cells, and how two such parts merge.

#include "block.cuh"

inline constexpr int lanes_at_once = paired ? 2 : 1;
inline constexpr int lanes_per_unit = folded_lanes > 1 ? folded_lanes : lanes_at_once;
using Comparable = Select<paired, Pair<Element>, Value>;
using Tap = Select<paired, u32, Index>;

/// The same tap for each lane of a unit.
inline Tap in_all_lanes(Index tap) { return paired ? static_cast<Tap>(tap) * 0x10001 : tap; }

/// A minimum is the maximum of values whose order is reversed. Integers are not negated for that,
/// because CUDA 13.0 drops the sign of an operand when it joins two of their maxima.
template <class T>
T oriented(T cell) {
  using Word = Bits<sizeof(T)>;
  constexpr Word flip = is_integer<T> ? ~Word{0} : Word{1} << (8 * sizeof(T) - 1);
  return negates ? bit_cast<T>(Word(bit_cast<Word>(cell) ^ flip)) : cell;
}

template <class T>
void set_lanes(Pair<T>& pair, const Pack<T>& cells, int lane) {
  pair.bits = cells.halves(lane) ^ (negates ? 0x80008000 : 0);
}
inline void set_lanes(Value& value, const Pack<Element>& cells, int lane) {
  value = widen(oriented(cells[lane]));
}

template <class T>
T get_lane(Pair<T> pair, int lane) {
  if (folded_lanes > 1) pair = larger(pair, Pair<T>{pair.bits >> 16});
  return oriented(T{static_cast<u16>(pair.bits >> lane % 2 * 16)});
}
inline Element get_lane(Value value, int) {
  if (is_integer<Element>) return oriented(bit_cast<Element>(Bits<sizeof(Element)>(value)));
  return oriented(convert<Element>(value));
}

struct Sum {
  Value value;
};

struct Peak {
  Comparable value;
};

struct PlacedPeak {
  Comparable value;
  Tap tap = 0;
};

/// `value * sum^(1/p)`, where `value` is the largest magnitude, so that no power overflows.
struct Norm {
  f64 value;
  f64 sum = 1;
};

using Unit =
    Select<kind == Kind::average, Sum,
           Select<kind == Kind::lp, Norm, Select<labels == Label::none, Peak, PlacedPeak>>>;
inline constexpr int units = lanes / lanes_per_unit;
using Partial = Array<Unit, units>;
using StoredPartial = Vector<Unit, units>;

/// The cell that changes no result.
inline Pack<Element> padding() {
  if (kind != Kind::max) return {};
  constexpr u64 lowest = is_same<Element, u8>     ? 0
                         : is_same<Element, i8>   ? 0x80
                         : is_same<Element, f16>  ? 0xfc00
                         : is_same<Element, bf16> ? 0xff80
                         : is_same<Element, f32>  ? 0xff800000
                                                  : 0xfff0000000000000;
  return Pack<Element>::of(
      [](int) { return oriented(bit_cast<Element>(Bits<sizeof(Element)>(lowest))); });
}

__noinline__ inline f64 any_power(f64 base, f64 exponent) { return pow(base, exponent); }

inline f64 power(f64 base, f64 exponent) {
  if (exponent == 0.5) return sqrt(base);
  return exponent == 1 ? base : exponent == 2 ? base * base : any_power(base, exponent);
}

// In each merge, `a` holds earlier cells than `b`.

inline Sum merge(Sum a, Sum b) { return {a.value + b.value}; }

inline Peak merge(Peak a, Peak b) { return {larger(a.value, b.value)}; }

inline PlacedPeak merge(PlacedPeak a, PlacedPeak b) {
  return {larger(a.value, b.value), pick_winner(a.value, b.value, a.tap, b.tap)};
}

inline Norm merge(Norm a, Norm b) {
  const Norm large = pick_winner(a.value, b.value, a, b);
  const Norm small = pick_winner(a.value, b.value, b, a);
  if (small.value == 0) return large;
  return {large.value, large.sum + small.sum * power(small.value / large.value, lp_exponent)};
}

template <class T, int count>
Array<T, count> merge(const Array<T, count>& a, const Array<T, count>& b) {
  return generate<count>([&](int i) { return merge(a.items[i], b.items[i]); });
}

template <class U = Unit>
Partial partial_of(const Pack<Element>& cells) {
  const auto from_lane = [&](int lane) {
    U unit{};
    if constexpr (is_same<U, Norm>) {
      unit.value = fabs(f64(widen(cells[lane])));
    } else {
      set_lanes(unit.value, cells, lane);
    }
    return unit;
  };
  return generate<units>([&](int i) {
    U unit = from_lane(i * lanes_per_unit);
    unrolled<lanes_per_unit / lanes_at_once - 1>([&](int next) {
      unit = merge(unit, from_lane(i * lanes_per_unit + (next + 1) * lanes_at_once));
    });
    return unit;
  });
}

inline Partial nothing() { return partial_of(padding()); }

/// Adds to the taps, where there are any.
template <class T>
void shift_taps(T& unit, Index step) {
  if constexpr (is_same<T, PlacedPeak>) unit.tap += in_all_lanes(step);
}

template <class T, int count>
void shift_taps(Array<T, count>& array, Index step) {
  unrolled<count>([&](int i) { shift_taps(array.items[i], step); });
}

inline Result rounded(const Call& call, Mean mean) {
  if (!is_integer<Result>) return convert<Result>(mean);
  return convert<Result>(rint(rint(mean * Mean(call.grid)) * Mean(call.grid_step)));
}

/// Writes the result of a whole window. `label_of` turns a tap into what is stored.
template <class U, class LabelOf>
void store_output(const Block& block, const Place& place, bool present,
                  const Array<U, units>& partial, LabelOf label_of) {
  const auto result = [&](int target_lane) -> Result {
    const int lane = target_lane * folded_lanes;
    const U& unit = partial[lane / lanes_per_unit];
    if constexpr (is_same<U, Sum>) {
      return rounded(block.call, Mean(unit.value) * block.axes.scale<Mean>(block.call, place));
    } else if constexpr (is_same<U, Norm>) {
      return narrow<Result>(isfinite(unit.value) ? unit.value * power(unit.sum, 1 / lp_exponent)
                                                 : unit.value);
    } else {
      return get_lane(unit.value, lane);
    }
  };
  block.target.store(place, Pack<Result, lanes / folded_lanes>::of(result), present);

  if constexpr (is_same<U, PlacedPeak>) {
    const auto winner = [&](int lane) {
      const Tap tap = partial[lane / lanes_per_unit].tap;
      return static_cast<Winner>(label_of(paired ? tap >> lane % 2 * 16 & 0xffff : tap));
    };
    block.winners.store(place, Pack<Winner>::of(winner), present);
  }
}
