// The instructions of a Fused program on vectors. A part of fused/arithmetic.cpp.
// Highway's functions hold only on a range, so these mend what lies outside it.

template <class V>
HWY_INLINE V or_nan(V x, V result) {
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

template <class D, class V>
HWY_INLINE V clamped(D d, V x, float least, float most) {
  return hn::Min(hn::Max(x, hn::Set(d, least)), hn::Set(d, most));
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

template <class D, class V>
HWY_INLINE V exponential(D d, V x) {
  return or_nan(x, hn::Exp(d, clamped(d, x, -105, 89)));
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
