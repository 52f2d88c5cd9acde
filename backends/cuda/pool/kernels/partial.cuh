#pragma once

// What is known about a window after some of its cells, and how two such parts merge.

#include "block.cuh"

inline constexpr int lanes_per_unit = paired ? 2 : 1;
using Comparable = Select<paired, Pair<Element>, Value>;
using Tap = Select<paired, u32, Index>;

/// The same tap for each lane of a unit.
inline Tap in_all_lanes(Index tap) { return paired ? static_cast<Tap>(tap) * 0x10001 : tap; }

template <class T>
void set_lanes(Pair<T>& pair, const Pack<T>& cells, int unit) {
  pair.bits = cells.halves(2 * unit);
}
inline void set_lanes(Value& value, const Pack<Element>& cells, int unit) {
  value = widen(cells[unit]);
}

template <class T>
T get_lane(Pair<T> pair, int lane) {
  return {static_cast<u16>(pair.bits >> lane % 2 * 16)};
}
inline Element get_lane(Value value, int) { return narrow<Element>(value); }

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
  constexpr u64 minus_infinity = is_same<Element, f16>    ? 0xfc00
                                 : is_same<Element, bf16> ? 0xff80
                                 : is_same<Element, f32>  ? 0xff800000
                                                          : 0xfff0000000000000;
  return Pack<Element>::of(
      [](int) { return bit_cast<Element>(Bits<sizeof(Element)>(minus_infinity)); });
}

template <class U = Unit>
Partial partial_of(const Pack<Element>& cells) {
  return generate<units>([&](int i) {
    U unit{};
    if constexpr (is_same<U, Norm>) {
      unit.value = fabs(widen(cells[i]));
    } else {
      set_lanes(unit.value, cells, i);
    }
    return unit;
  });
}

inline Partial nothing() { return partial_of(padding()); }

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

/// Adds to the taps, where there are any.
template <class T>
void shift_taps(T& unit, Index step) {
  if constexpr (is_same<T, PlacedPeak>) unit.tap += in_all_lanes(step);
}

template <class T, int count>
void shift_taps(Array<T, count>& array, Index step) {
  unrolled<count>([&](int i) { shift_taps(array.items[i], step); });
}

/// Writes the result of a whole window. `label_of` turns a tap into what is stored.
template <class U, class LabelOf>
void store_output(const Block& block, const Place& place, bool present,
                  const Array<U, units>& partial, LabelOf label_of) {
  const auto result = [&](int lane) -> Result {
    const U& unit = partial[lane / lanes_per_unit];
    if constexpr (is_same<U, Sum>) {
      return narrow<Result>(unit.value * block.axes.scale<Value>(block.call, place));
    } else if constexpr (is_same<U, Norm>) {
      return narrow<Result>(isfinite(unit.value) ? unit.value * power(unit.sum, 1 / lp_exponent)
                                                 : unit.value);
    } else {
      return get_lane(unit.value, lane);
    }
  };
  block.target.store(place, Pack<Result>::of(result), present);

  if constexpr (is_same<U, PlacedPeak>) {
    const auto winner = [&](int lane) {
      const Tap tap = partial[lane / lanes_per_unit].tap;
      return static_cast<Winner>(label_of(paired ? tap >> lane % 2 * 16 & 0xffff : tap));
    };
    block.winners.store(place, Pack<Winner>::of(winner), present);
  }
}
