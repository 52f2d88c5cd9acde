// The instructions of a Fused program on vectors. A part of fused/arithmetic.cpp, and of
// products/kernels.cpp.
// Highway's functions hold only on a range, so these mend what lies outside it.

template <class V>
HWY_INLINE V or_nan(V x, V result) {
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

/// NaN gives `least`.
template <class D, class V>
HWY_INLINE V clamped(D d, V x, float least, float most) {
  return hn::Min(hn::IfThenElse(hn::Gt(x, hn::Set(d, least)), x, hn::Set(d, least)),
                 hn::Set(d, most));
}

template <class D, class V, std::size_t N>
HWY_INLINE V polynomial(D d, V x, const std::array<float, N>& falling_powers) {
  V sum = hn::Set(d, falling_powers[0]);
  HWY_UNROLL(8)
  for (std::size_t i = 1; i < N; ++i) sum = hn::MulAdd(sum, x, hn::Set(d, falling_powers[i]));
  return sum;
}

/// `pole` is the argument whose logarithm is -inf.
template <class D, class V>
HWY_INLINE V logarithm(D d, V x, float pole, V inside) {
  const V at_ends = hn::IfThenElse(hn::Eq(x, hn::Set(d, pole)), hn::Set(d, lowest),
                                   hn::IfThenElse(hn::Lt(x, hn::Set(d, pole)), hn::Set(d, NAN), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, hn::Set(d, pole)), hn::Lt(x, hn::Set(d, -lowest))),
                        inside, at_ends);
}

/// exp(x) / 2^n, with Cephes's coefficients.
template <class D, class V>
HWY_INLINE V exponential_of_rest(D d, V x, V n) {
  const V rest =
      hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::MulAdd(n, hn::Set(d, -0.693359375F), x));
  return polynomial(d, rest,
                    std::array{1.9875691e-4F, 1.3981999e-3F, 8.3334519e-3F, 4.1665796e-2F,
                               0.16666665F, 0.5F, 1.0F, 1.0F});
}

/// 2^n times a polynomial of the rest. It has half the steps of Highway's.
template <class D, class V>
HWY_INLINE V exponential(D d, V x) {
  const hn::RebindToSigned<D> integers;
  const V inside = clamped(d, x, -105, 89);
  // Adding this rounds to a whole number, and leaves that in the low bits, with twice the
  // exponent's bias.
  const V shift = hn::Set(d, 0x1.8p23F + 254);
  const V shifted = hn::MulAdd(inside, hn::Set(d, std::numbers::log2e_v<float>), shift);
  const V near_one = exponential_of_rest(d, inside, hn::Sub(shifted, shift));
  // In two factors, so that results may be subnormal or infinite.
  const auto bits = hn::BitCast(integers, shifted);
  const auto half = hn::ShiftRight<1>(bits);
  const auto power = [&](auto exponent)
                         HWY_ATTR { return hn::BitCast(d, hn::ShiftLeft<23>(exponent)); };
  return or_nan(x, hn::Mul(hn::Mul(near_one, power(half)), power(hn::Sub(bits, half))));
}

/// Highway's sine and cosine hold up to about 39,000, and the C library's do the rest.
template <Opcode Code, class D, class V>
HWY_INLINE V periodic(D d, V x) {
  const auto is_near = hn::Lt(hn::Abs(x), hn::Set(d, 30'000));
  const V near = hn::IfThenElseZero(is_near, x);
  const V result = Code == Opcode::sin ? hn::Sin(d, near) : hn::Cos(d, near);
  if (hn::AllTrue(d, is_near)) return result;
  std::array<float, lanes> values{};
  hn::StoreU(x, d, values.data());
  for (float& value : values) value = Code == Opcode::sin ? std::sin(value) : std::cos(value);
  return hn::IfThenElse(is_near, result, hn::LoadU(d, values.data()));
}

/// A rational function, with the coefficients of Eigen and XLA.
template <class D, class V>
HWY_INLINE V error_function(D d, V x) {
  constexpr float reaches_one = 3.7439211F;
  const V square = hn::Mul(x, x);
  const V above = polynomial(
      d, square, std::array{2.2905066e-4F, 3.4082910e-3F, 5.0955695e-2F, 0.18520832F, 1.1283791F});
  const V below = polynomial(d, square,
                             std::array{-1.1791603e-7F, 2.3547966e-5F, 1.0179625e-3F, 1.4070470e-2F,
                                        0.11098505F, 0.49746925F, 1.0F});
  return hn::IfThenElse(hn::Ge(hn::Abs(x), hn::Set(d, reaches_one)), hn::CopySign(hn::Set(d, 1), x),
                        hn::Div(hn::Mul(x, above), below));
}

template <Opcode Code, class D, class V>
HWY_INLINE V of_one(D d, V x) {
  using enum Opcode;
  const V one = hn::Set(d, 1);
  if constexpr (Code == negate) return hn::Neg(x);
  if constexpr (Code == abs) return hn::Abs(x);
  if constexpr (Code == relu) return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(d)), x);
  if constexpr (Code == floor) return hn::Floor(x);
  if constexpr (Code == ceil) return hn::Ceil(x);
  if constexpr (Code == round) return hn::Round(x);
  if constexpr (Code == sqrt) return hn::Sqrt(x);
  if constexpr (Code == rsqrt) return hn::Div(one, hn::Sqrt(x));
  if constexpr (Code == exp) return exponential(d, x);
  if constexpr (Code == expm1) return or_nan(x, hn::Expm1(d, clamped(d, x, -105, 89)));
  if constexpr (Code == log) return logarithm(d, x, 0, hn::Log(d, x));
  if constexpr (Code == log1p) return logarithm(d, x, -1, hn::Log1p(d, x));
  if constexpr (Code == sin || Code == cos) return periodic<Code>(d, x);
  if constexpr (Code == tanh) return or_nan(x, hn::Tanh(d, clamped(d, x, -10, 10)));
  if constexpr (Code == erf) return error_function(d, x);
  if constexpr (Code == sigmoid) return hn::Div(one, hn::Add(one, exponential(d, hn::Neg(x))));
  return x;
}

template <Opcode Code, class Stored = float, class D, class V>
HWY_INLINE V compute(D d, V a, V b, V c) {
  using enum Opcode;
  const auto as_number = [&](auto mask)
                             HWY_ATTR { return hn::IfThenElseZero(mask, hn::Set(d, 1)); };
  if constexpr (Code == cast) {
    std::array<Stored, lanes> rounded;
    HWY_NAMESPACE::store(d, a, rounded.data());
    return HWY_NAMESPACE::load(d, rounded.data());
  }
  if constexpr (Code == add) return hn::Add(a, b);
  if constexpr (Code == subtract) return hn::Sub(a, b);
  if constexpr (Code == multiply) return hn::Mul(a, b);
  if constexpr (Code == divide) return hn::Div(a, b);
  if constexpr (Code == maximum) return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
  if constexpr (Code == minimum) return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
  if constexpr (Code == equal) return as_number(hn::Eq(a, b));
  if constexpr (Code == not_equal) return as_number(hn::Not(hn::Eq(a, b)));
  if constexpr (Code == less) return as_number(hn::Lt(a, b));
  if constexpr (Code == less_equal) return as_number(hn::Le(a, b));
  if constexpr (Code == fma) return hn::MulAdd(a, b, c);
  if constexpr (Code == select) return hn::IfThenElse(hn::Eq(a, hn::Zero(d)), c, b);
  if constexpr (argument_count(Code) == 1) return of_one<Code>(d, a);
  return a;
}
