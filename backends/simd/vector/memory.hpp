// Loads and stores that widen to the type `Real` and round back. A part of each file of kernels.

using Floats = hn::ScalableTag<Real>;
using OneLane = hn::CappedTag<Real, 1>;

using Vector = hn::Vec<Floats>;

constexpr int64_t lanes = hn::MaxLanes(Floats());
/// The portable target mostly sees short runs, and unrolling it would only slow the build.
constexpr int64_t unroll = lanes == 1 ? 1 : most_unroll;
constexpr Real lowest = -std::numeric_limits<Real>::infinity();
constexpr bool in_f32 = std::is_same_v<Real, float>;

/// A copy of the lookahead that can stay in registers while a kernel runs.
class Ahead : public Lookahead {
 public:
  explicit Ahead(Lookahead& shared) : Lookahead(shared), shared_(shared) {}
  Ahead(const Ahead&) = delete;
  ~Ahead() {
    shared_.from.address = from.address;
    shared_.to.address = to.address;
  }

 private:
  Lookahead& shared_;
};

/// Asks for the `N` vectors that lie some way after element `at`, and may be outside the array.
/// The processor does not see by itself where a loop over taps will read next.
template <std::size_t N, class T>
HWY_INLINE void fetch_ahead(const T* cells, int64_t at, int64_t lead = 1024) {
  const std::uintptr_t first = std::bit_cast<std::uintptr_t>(cells) + (at + lead) * sizeof(T);
  HWY_UNROLL(24)
  for (std::size_t line = 0; line < N * lanes * sizeof(T); line += 64)
    __builtin_prefetch(std::bit_cast<const void*>(first + line));
}

template <class Visitor>
HWY_INLINE void visit_floats(DType dtype, Visitor visit) {
  if constexpr (in_f32) {
    if (dtype == DType::f16) return visit(Float16{});
    if (dtype == DType::bf16) return visit(BFloat16{});
  }
  visit(Real{});
}

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const float* from) {
  return hn::LoadU(d, from);
}

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const BFloat16* from) {
  const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, D>(), &from->bits);
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
}

template <class D>
HWY_INLINE void store(D d, hn::Vec<D> values, float* to) {
  hn::StoreU(values, d, to);
}

/// Highway's own conversion truncates.
template <class D>
HWY_INLINE void store(D /*d*/, hn::Vec<D> values, BFloat16* to) {
  const hn::RebindToUnsigned<D> words;
  const hn::Rebind<std::uint16_t, D> halves;
  const auto bits = hn::BitCast(words, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7fff)));
  const auto result =
      hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Set(words, 0x7fc0), rounded);
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<D>(), result)), halves, &to->bits);
}

#if HWY_TARGET == HWY_SCALAR
// Highway's portable conversions lose infinities and NaN.
template <class D>
HWY_INLINE hn::Vec<D> load(D d, const Float16* from) {
  return hn::Set(d, static_cast<float>(*from));
}

template <class D>
HWY_INLINE void store(D /*d*/, hn::Vec<D> values, Float16* to) {
  *to = Float16(hn::GetLane(values));
}
#else
template <class D>
HWY_INLINE hn::Vec<D> load(D d, const Float16* from) {
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(from);
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(), halves));
}

template <class D>
HWY_INLINE void store(D /*d*/, hn::Vec<D> values, Float16* to) {
  const hn::Rebind<hwy::float16_t, D> halves;
  hn::StoreU(hn::DemoteTo(halves, values), halves, reinterpret_cast<hwy::float16_t*>(to));
}
#endif

template <class D>
constexpr bool is_wide = sizeof(hn::TFromD<D>) == sizeof(double);

/// The lanes of `D` in double precision, which takes two vectors unless there is only one lane.
template <class D>
using DoubleTag = hn::CappedTag<double, (hn::MaxLanes(D()) + 1) / 2>;
template <class D>
using Doubles = std::array<hn::Vec<DoubleTag<D>>, hn::MaxLanes(D()) == 1 ? 1 : 2>;

template <class D>
HWY_INLINE Doubles<D> widen(D /*d*/, hn::Vec<D> values) {
  const DoubleTag<D> doubles;
  if constexpr (hn::MaxLanes(D()) == 1) {
    return {hn::PromoteTo(doubles, values)};
  } else {
    const hn::Half<D> half;
    return {hn::PromoteTo(doubles, LowerHalf(half, values)),
            hn::PromoteTo(doubles, UpperHalf(half, values))};
  }
}

template <class D>
HWY_INLINE hn::Vec<D> narrow(D d, const Doubles<D>& values) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::Set(d, static_cast<float>(hn::GetLane(values[0])));
  } else {
    const hn::Half<D> half;
    return Combine(d, hn::DemoteTo(half, values[1]), hn::DemoteTo(half, values[0]));
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const double* from) {
  if constexpr (is_wide<D>) {
    return hn::LoadU(d, from);
  } else {
    const DoubleTag<D> doubles;
    Doubles<D> values{};
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = hn::LoadU(doubles, from + i * hn::Lanes(doubles));
    return narrow(d, values);
  }
}

template <class D>
HWY_INLINE void store(D d, hn::Vec<D> values, double* to) {
  hn::StoreU(values, d, to);
}

// Positions travel as the bits of floats, so that the same shuffles move both. They have 32 bits,
// also in wider lanes.

template <class D, class Words>
HWY_INLINE hn::Vec<D> as_positions(D d, Words words) {
  if constexpr (is_wide<D>) {
    return hn::BitCast(d, hn::PromoteTo(hn::RebindToUnsigned<D>(), words));
  } else {
    return hn::BitCast(d, words);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const std::uint32_t* positions) {
  return as_positions(d, hn::LoadU(hn::Rebind<std::uint32_t, D>(), positions));
}

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const std::uint8_t* positions) {
  const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, D>(), positions);
  return as_positions(d, hn::PromoteTo(hn::Rebind<std::uint32_t, D>(), bytes));
}

template <class D>
HWY_INLINE void store(D /*d*/, hn::Vec<D> positions, std::uint8_t* to) {
  const hn::Rebind<std::uint8_t, D> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::BitCast(hn::RebindToSigned<D>(), positions)), bytes, to);
}

template <class D>
HWY_INLINE void store(D /*d*/, hn::Vec<D> positions, std::uint64_t* to) {
  const auto words = hn::BitCast(hn::RebindToUnsigned<D>(), positions);
  if constexpr (hn::MaxLanes(D()) == 1) {
    *to = hn::GetLane(words);
  } else {
    const hn::Half<hn::RebindToUnsigned<D>> half;
    const hn::Rebind<std::uint64_t, hn::Half<D>> longs;
    hn::StoreU(hn::PromoteTo(longs, LowerHalf(half, words)), longs, to);
    hn::StoreU(hn::PromoteTo(longs, UpperHalf(half, words)), longs, to + hn::Lanes(half));
  }
}

template <class D, class T, std::size_t N>
HWY_INLINE void store_each(D d, const std::array<hn::Vec<D>, N>& vectors, T* to, int64_t step) {
  HWY_UNROLL(24)
  for (std::size_t i = 0; i < N; ++i) store(d, vectors[i], to + static_cast<int64_t>(i) * step);
}

/// Stores vectors `step` apart. Branching on the type here costs little, and spares the build a
/// copy of each kernel for each type.
template <class D, std::size_t N>
HWY_INLINE void store_values(D d, const std::array<hn::Vec<D>, N>& values, const Array& to,
                             int64_t at, int64_t step = 0) {
  if constexpr (is_wide<D>) {
    store_each(d, values, static_cast<double*>(to.data) + at, step);
  } else if (HWY_LIKELY(to.dtype == DType::f32)) {
    store_each(d, values, static_cast<float*>(to.data) + at, step);
  } else if (to.dtype == DType::f16) {
    store_each(d, values, static_cast<Float16*>(to.data) + at, step);
  } else {
    store_each(d, values, static_cast<BFloat16*>(to.data) + at, step);
  }
}

template <class D, std::size_t N>
HWY_INLINE void store_positions(D d, const std::array<hn::Vec<D>, N>& positions, const Array& to,
                                int64_t at, int64_t step = 0) {
  if constexpr (is_wide<D>) {
    const hn::Rebind<float, D> floats;
    std::array<hn::Vec<decltype(floats)>, N> narrowed{};
    HWY_UNROLL(24)
    for (std::size_t i = 0; i < N; ++i) {
      const auto wide = hn::BitCast(hn::RebindToUnsigned<D>(), positions[i]);
      narrowed[i] = hn::BitCast(floats, hn::TruncateTo(hn::Rebind<std::uint32_t, D>(), wide));
    }
    store_positions(floats, narrowed, to, at, step);
  } else if (to.dtype == DType::i32) {
    store_each(d, positions, static_cast<float*>(to.data) + at, step);
  } else if (to.dtype == DType::u8) {
    store_each(d, positions, static_cast<std::uint8_t*>(to.data) + at, step);
  } else {
    store_each(d, positions, static_cast<std::uint64_t*>(to.data) + at, step);
  }
}
