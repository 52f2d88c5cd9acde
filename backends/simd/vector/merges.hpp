// What pooling does with two cells, of which the first is the earlier. A part of kernel_family.hpp.
//
// Each merge works on vectors of the kind `D`. It has a `Partial` result, `empty()` for a window
// without cells, `lift` to make one from a vector of cells, `merge`, and `finish` to store several.

/// Where finished vectors go.
struct Place {
  int64_t at;
  int64_t step;
  double divisor;
  /// The position of the window's first tap.
  std::uint32_t origin = 0;
};

template <class D>
using Positions = hn::Vec<hn::RebindToUnsigned<D>>;

HWY_INLINE bool is_power_of_two(double number) {
  return std::bit_cast<std::uint64_t>(number) << 12 == 0;
}

/// What every cell beats or ties with.
constexpr Real least_winner = takes_minima ? -lowest : lowest;

template <class Tag>
struct Sum {
  using D = Tag;
  using Partial = hn::Vec<D>;

  static HWY_INLINE Partial empty() { return hn::Zero(D()); }
  static HWY_INLINE Partial lift(hn::Vec<D> values, Positions<D> /*positions*/) { return values; }
  static HWY_INLINE Partial merge(Partial a, Partial b) { return hn::Add(a, b); }

  template <std::size_t N>
  static HWY_INLINE void finish(std::array<Partial, N> sums, const Cells& to, Place place) {
    // A true division, so that a mean that the type can hold comes out exactly. For a power of two,
    // the cheaper product is the same.
    const auto divisor = static_cast<Real>(place.divisor);
    if (is_power_of_two(place.divisor)) {
      HWY_UNROLL(8)
      for (Partial& sum : sums) sum = hn::Mul(sum, hn::Set(D(), 1 / divisor));
    } else {
      HWY_UNROLL(8)
      for (Partial& sum : sums) sum = hn::Div(sum, hn::Set(D(), divisor));
    }
    store_values(D(), sums, to.values, place.at, place.step);
  }
};

template <class Tag>
struct LongSum {
  using D = Tag;
  using Partial = Doubles<D>;

  static HWY_INLINE Partial empty() { return widen(D(), hn::Zero(D())); }
  static HWY_INLINE Partial lift(hn::Vec<D> values, Positions<D> /*positions*/) {
    return widen(D(), values);
  }

  static HWY_INLINE Partial merge(Partial a, Partial b) {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] = hn::Add(a[i], b[i]);
    return a;
  }

  template <std::size_t N>
  static HWY_INLINE void finish(const std::array<Partial, N>& sums, const Cells& to, Place place) {
    std::array<hn::Vec<D>, N> narrowed{};
    HWY_UNROLL(24)
    for (std::size_t i = 0; i < N; ++i) narrowed[i] = narrow(D(), sums[i]);
    Sum<D>::finish(narrowed, to, place);
  }
};

/// The lanes in which `a` stays ahead of a later `b`: it is not beaten, or it is NaN.
template <class V>
HWY_INLINE auto stays(V a, V b) {
  return hn::Or(takes_minima ? hn::Le(a, b) : hn::Ge(a, b), hn::IsNaN(a));
}

/// On x86, this gives `b` if either is NaN.
template <class V>
HWY_INLINE V better(V a, V b) {
  return takes_minima ? hn::Min(a, b) : hn::Max(a, b);
}

template <class Tag>
struct Max {
  using D = Tag;
  using Partial = hn::Vec<D>;

  static HWY_INLINE Partial empty() { return hn::Set(D(), least_winner); }
  static HWY_INLINE Partial lift(hn::Vec<D> values, Positions<D> /*positions*/) { return values; }

  static HWY_INLINE Partial merge(Partial a, Partial b) {
#if HWY_TARGET == HWY_AVX2
    // A set mask is itself a NaN.
    return hn::Or(better(b, a), hn::VecFromMask(D(), hn::IsNaN(b)));
#elif HWY_TARGET == HWY_AVX3
    // The choice becomes the instruction's mask.
    return hn::IfThenElse(hn::Eq(a, a), better(a, b), a);
#else
    return hn::IfThenElse(stays(a, b), a, b);
#endif
  }

  template <std::size_t N>
  static HWY_INLINE void finish(const std::array<Partial, N>& maxima, const Cells& to,
                                Place place) {
    store_values(D(), maxima, to.values, place.at, place.step);
  }
};

template <class Tag>
struct ArgMax {
  using D = Tag;
  struct Partial {
    hn::Vec<D> values;
    hn::Vec<D> positions;
  };

  static HWY_INLINE Partial empty() { return {Max<D>::empty(), hn::Zero(D())}; }
  static HWY_INLINE Partial lift(hn::Vec<D> values, Positions<D> positions) {
    return {values, hn::BitCast(D(), positions)};
  }

  static HWY_INLINE Partial merge(Partial a, Partial b) {
    const auto keep = stays(a.values, b.values);
    return {hn::IfThenElse(keep, a.values, b.values),
            hn::IfThenElse(keep, a.positions, b.positions)};
  }

  template <std::size_t N>
  static HWY_INLINE void finish(const std::array<Partial, N>& best, const Cells& to, Place place) {
    const hn::RebindToUnsigned<D> words;
    std::array<hn::Vec<D>, N> values{};
    std::array<hn::Vec<D>, N> positions{};
    HWY_UNROLL(24)
    for (std::size_t i = 0; i < N; ++i) {
      values[i] = best[i].values;
      positions[i] = hn::BitCast(
          D(), hn::Sub(hn::BitCast(words, best[i].positions), hn::Set(words, place.origin)));
    }
    store_values(D(), values, to.values, place.at, place.step);
    store_positions(D(), positions, to.winners, place.at, place.step);
  }
};

// On Arm, GCC cannot inline the implicit constructor of an array of vectors, so it needs braces.
// On x86 they would keep the array in memory.
#if HWY_ARCH_ARM
#define TARN_UNSET \
  {                \
  }
#else
#define TARN_UNSET
#endif

template <class Op, std::size_t N>
HWY_INLINE void clear(std::array<typename Op::Partial, N>& partials) {
  HWY_UNROLL(24)
  for (std::size_t i = 0; i < N; ++i) partials[i] = Op::empty();
}

template <class Op>
constexpr int64_t lanes_of = hn::MaxLanes(typename Op::D());

/// The source type for values that bring positions from an earlier pass.
struct Ranked {};

/// The source type for every other element. They arrive interleaved with those half a vector on,
/// which takes no shuffle, and `in_order` sorts the result of all the taps.
template <class T>
struct EveryOther {
  using Element = T;
};

template <class T>
constexpr int64_t spacing = 1;
template <class T>
constexpr int64_t spacing<EveryOther<T>> = 2;

HWY_INLINE Vector in_order(Vector interleaved) {
  const hn::RebindToSigned<Floats> ints;
  const auto twice = hn::ShiftLeft<1>(hn::Iota(ints, 0));
  const auto wrapped = hn::Sub(twice, hn::Set(ints, lanes - 1));
  const auto places = hn::IfThenElse(hn::Lt(twice, hn::Set(ints, lanes)), twice, wrapped);
  return hn::TableLookupLanes(interleaved, hn::IndicesFromVec(Floats(), places));
}

template <class Partial>
HWY_INLINE Partial in_order(Partial interleaved) {
  return {in_order(interleaved.values), in_order(interleaved.positions)};
}

/// The source type for gradients, which count only at the tap that won their window.
template <class T>
struct Won {};

template <class T>
constexpr bool is_won = false;
template <class T>
constexpr bool is_won<Won<T>> = true;

HWY_INLINE Vector where_won(Vector gradients, Vector winners, Positions<Floats> own) {
  const auto has_won = hn::Eq(hn::BitCast(hn::RebindToUnsigned<Floats>(), winners), own);
  return hn::IfThenElseZero(hn::RebindMask(Floats(), has_won), gradients);
}

template <class T>
struct Storage {
  using Type = std::conditional_t<std::is_same_v<T, Ranked>, Real, T>;
};
template <class T>
struct Storage<Won<T>> : Storage<T> {};
template <class T>
using Stored = typename Storage<T>::Type;

/// The partial result of one vector of cells, whose tap has `position`.
template <class Op, class T>
HWY_INLINE typename Op::Partial tap(const Cells& from, int64_t at, std::uint32_t position) {
  const typename Op::D d;
  const hn::RebindToUnsigned<typename Op::D> words;
  const auto own = hn::Set(words, position);
  if constexpr (std::is_same_v<T, Ranked>) {
    const auto earlier = load(d, static_cast<const std::uint32_t*>(from.winners.data) + at);
    return Op::lift(load(d, static_cast<const Real*>(from.values.data) + at),
                    hn::Add(own, hn::BitCast(words, earlier)));
  } else if constexpr (is_won<T>) {
    return where_won(load(d, static_cast<const Stored<T>*>(from.values.data) + at),
                     load(d, static_cast<const std::uint8_t*>(from.winners.data) + at), own);
  } else if constexpr (spacing<T> == 2) {
    const auto* cells = static_cast<const typename T::Element*>(from.values.data) + at;
    return Op::lift(hn::OddEven(load(d, cells + lanes - 1), load(d, cells)), own);
  } else {
    return Op::lift(load(d, static_cast<const T*>(from.values.data) + at), own);
  }
}
