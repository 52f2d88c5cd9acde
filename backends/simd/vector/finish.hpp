// How results start and end. A part of products/kernels.cpp.

#define TARN_UNROLLED(i, count) HWY_UNROLL(16) for (int i = 0; i < (count); ++i)

/// The first lanes of a vector, or all.
class Lanes {
 public:
  HWY_INLINE explicit Lanes(int64_t count)
      : mask_(hn::FirstN(Floats(), std::min(count, lanes))), is_whole_(count >= lanes) {}

  HWY_INLINE Vector load(const float* from) const {
    return is_whole_ ? hn::LoadU(Floats(), from) : hn::MaskedLoad(mask_, Floats(), from);
  }
  HWY_INLINE void store(Vector values, float* to) const {
    is_whole_ ? hn::StoreU(values, Floats(), to) : hn::BlendedStore(values, mask_, Floats(), to);
  }
  /// Zeros if `row` is null.
  HWY_INLINE Vector load_if(const float* row, int64_t at) const {
    return row != nullptr ? load(row + at) : hn::Zero(Floats());
  }

 private:
  hn::Mask<Floats> mask_;
  bool is_whole_;
};

/// On x86, a minimum or a maximum with NaN is its second operand.
HWY_INLINE Vector within(Vector x, float least, float most) {
  return hn::Min(hn::Set(Floats(), most), hn::Max(hn::Set(Floats(), least), x));
}

/// 1 + exp(-x), in fewer steps than `exponential`: it needs no NaN and no tiny results.
HWY_INLINE Vector logistic_divisor(Vector x) {
  const Floats d;
  const Vector power = within(hn::Neg(x), -80, 89);
  const Vector shift = hn::Set(d, 0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(power, hn::Set(d, std::numbers::log2e_v<float>), shift);
  const Vector near_one = exponential_of_rest(d, power, hn::Sub(shifted, shift));
  const auto scale = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), shifted));
  return hn::MulAdd(near_one, hn::BitCast(d, scale), hn::Set(d, 1));
}

template <Finish::Curve Curve>
HWY_INLINE Vector curved(Vector x) {
  using enum Finish::Curve;
  const Floats d;
  const Vector half = hn::Set(d, 0.5F);
  if constexpr (Curve == hardswish)
    return hn::Mul(x, within(hn::MulAdd(x, hn::Set(d, 1.0F / 6), half), 0, 1));
  if constexpr (Curve == silu) return hn::Div(x, logistic_divisor(x));
  const Vector scaled = hn::Mul(x, hn::Set(d, std::numbers::sqrt2_v<float> / 2));
  return hn::Mul(x, hn::MulAdd(error_function(d, scaled), half, half));
}

template <Finish::Curve Curve>
HWY_NOINLINE void curve_rows(const float* x, float* y, int64_t rows, int64_t pitch, int64_t count) {
  if (pitch == count) count *= std::exchange(rows, 1);
  const Lanes rest(count % lanes);
  for (; rows > 0; --rows, x += pitch, y += pitch) {
    int64_t i = 0;
    for (; i + lanes <= count; i += lanes)
      hn::StoreU(curved<Curve>(hn::LoadU(Floats(), x + i)), Floats(), y + i);
    if (i < count) rest.store(curved<Curve>(rest.load(x + i)), y + i);
  }
}

HWY_INLINE void curve_rows(Finish::Curve curve, const float* x, float* y, int64_t rows,
                           int64_t pitch, int64_t count) {
  using enum Finish::Curve;
  if (curve == hardswish) curve_rows<hardswish>(x, y, rows, pitch, count);
  if (curve == silu) curve_rows<silu>(x, y, rows, pitch, count);
  if (curve == gelu) curve_rows<gelu>(x, y, rows, pitch, count);
}

void activate(const Finish& finish, const float* x, float* y, int64_t count) {
  curve_rows(finish.curve, x, y, 1, 0, count);
}

/// What is left to do to results that have just been stored, and are still in the cache.
HWY_INLINE void finish_rows(const Destination& to, int64_t first, int64_t rows, int64_t columns) {
  float* y = to.y + first * to.pitch;
  curve_rows(to.finish.curve, y, y, rows, to.pitch, columns);
}
