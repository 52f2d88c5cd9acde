// What pooling does with two cells, of which the first is the earlier. A part of kernels.cpp.
//
// Each merge has a `Partial` result, `empty()` for a window without cells, `lift` to make one from
// a vector of cells, `merge`, and `finish` to store several.

/// Where finished vectors go.
struct Place {
  int64_t at;
  int64_t step;
  float divisor;
  /// The position of the window's first tap.
  std::uint32_t origin = 0;
};

struct Sum {
  using Partial = Vector;

  static HWY_INLINE Partial empty() { return hn::Zero(Floats()); }
  static HWY_INLINE Partial lift(Vector values, Positions /*positions*/) { return values; }
  static HWY_INLINE Partial merge(Partial a, Partial b) { return hn::Add(a, b); }

  template <std::size_t N>
  static HWY_INLINE void finish(std::array<Partial, N> sums, const Cells& to, Place place) {
    // A true division, so that a mean that f32 can hold comes out exactly.
    if (place.divisor != 1) {
      HWY_UNROLL(4)
      for (Vector& sum : sums) sum = hn::Div(sum, hn::Set(Floats(), place.divisor));
    }
    store_values(Floats(), sums, to.values, place.at, place.step);
  }
};

struct LongSum {
#if HWY_TARGET == HWY_SCALAR
  using Partial = double;

  static HWY_INLINE Partial widen(Vector values) { return hn::GetLane(values); }
  static HWY_INLINE Vector narrow(Partial sum) {
    return hn::Set(Floats(), static_cast<float>(sum));
  }
  static HWY_INLINE Partial merge(Partial a, Partial b) { return a + b; }
#else
  using Doubles = hn::Repartition<double, Floats>;
  struct Partial {
    hn::Vec<Doubles> lower;
    hn::Vec<Doubles> upper;
  };

  static HWY_INLINE Partial widen(Vector values) {
    const hn::Half<Floats> half;
    return {hn::PromoteTo(Doubles(), hn::LowerHalf(half, values)),
            hn::PromoteTo(Doubles(), hn::UpperHalf(half, values))};
  }
  static HWY_INLINE Vector narrow(Partial sum) {
    const hn::Half<Floats> half;
    return hn::Combine(Floats(), hn::DemoteTo(half, sum.upper), hn::DemoteTo(half, sum.lower));
  }
  static HWY_INLINE Partial merge(Partial a, Partial b) {
    return {hn::Add(a.lower, b.lower), hn::Add(a.upper, b.upper)};
  }
#endif

  static HWY_INLINE Partial empty() { return widen(Sum::empty()); }
  static HWY_INLINE Partial lift(Vector values, Positions /*positions*/) { return widen(values); }

  template <std::size_t N>
  static HWY_INLINE void finish(const std::array<Partial, N>& sums, const Cells& to, Place place) {
    std::array<Vector, N> narrowed;
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < N; ++i) narrowed[i] = narrow(sums[i]);
    Sum::finish(narrowed, to, place);
  }
};

/// The lanes in which `a` stays ahead of a later `b`: it is no smaller, or it is NaN.
HWY_INLINE auto stays(Vector a, Vector b) { return hn::Or(hn::Ge(a, b), hn::IsNaN(a)); }

struct Max {
  using Partial = Vector;

  static HWY_INLINE Partial empty() { return hn::Set(Floats(), lowest); }
  static HWY_INLINE Partial lift(Vector values, Positions /*positions*/) { return values; }

  static HWY_INLINE Partial merge(Partial a, Partial b) {
#if HWY_TARGET == HWY_AVX2
    // This instruction gives its second operand if either is NaN, and a set mask is itself a NaN.
    return hn::Or(hn::Max(b, a), hn::VecFromMask(Floats(), hn::IsNaN(b)));
#else
    return hn::IfThenElse(stays(a, b), a, b);
#endif
  }

  template <std::size_t N>
  static HWY_INLINE void finish(const std::array<Partial, N>& maxima, const Cells& to,
                                Place place) {
    store_values(Floats(), maxima, to.values, place.at, place.step);
  }
};

struct ArgMax {
  struct Partial {
    Vector values;
    Vector positions;
  };

  static HWY_INLINE Partial empty() { return {Max::empty(), hn::Zero(Floats())}; }
  static HWY_INLINE Partial lift(Vector values, Positions positions) {
    return {values, hn::BitCast(Floats(), positions)};
  }

  static HWY_INLINE Partial merge(Partial a, Partial b) {
    const auto keep = stays(a.values, b.values);
    return {hn::IfThenElse(keep, a.values, b.values),
            hn::IfThenElse(keep, a.positions, b.positions)};
  }

  template <std::size_t N>
  static HWY_INLINE void finish(const std::array<Partial, N>& best, const Cells& to, Place place) {
    std::array<Vector, N> values;
    std::array<Vector, N> positions;
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < N; ++i) {
      values[i] = best[i].values;
      positions[i] = hn::BitCast(Floats(), hn::Sub(hn::BitCast(Words(), best[i].positions),
                                                   hn::Set(Words(), place.origin)));
    }
    store_values(Floats(), values, to.values, place.at, place.step);
    store_positions(Floats(), positions, to.winners, place.at, place.step);
  }
};

/// The source type for f32 values that bring positions from an earlier pass.
struct Ranked {};

/// The partial result of one vector of cells, whose tap has `position`.
template <class Op, class T>
HWY_INLINE typename Op::Partial tap(const Cells& from, int64_t at, std::uint32_t position) {
  const Positions own = hn::Set(Words(), position);
  if constexpr (std::is_same_v<T, Ranked>) {
    const Vector earlier = load(Floats(), static_cast<const float*>(from.winners.data) + at);
    return Op::lift(load(Floats(), static_cast<const float*>(from.values.data) + at),
                    hn::Add(own, hn::BitCast(Words(), earlier)));
  } else {
    return Op::lift(load(Floats(), static_cast<const T*>(from.values.data) + at), own);
  }
}
