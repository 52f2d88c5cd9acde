#pragma once

// The instructions of a fused program, named as in Opcode. `evaluate` defines them.
// It expects `approximates`, which is set if the tensors have too few bits to show the difference.

#include "elements.cuh"

namespace op {

template <class T>
T add(T a, T b) {
  if constexpr (is_integer<T>)
    return u64(a) + u64(b);
  else
    return a + b;
}
template <class T>
T subtract(T a, T b) {
  if constexpr (is_integer<T>)
    return u64(a) - u64(b);
  else
    return a - b;
}
template <class T>
T multiply(T a, T b) {
  if constexpr (is_integer<T>)
    return u64(a) * u64(b);
  else
    return a * b;
}
template <class T>
T negate(T a) {
  if constexpr (is_integer<T>)
    return -u64(a);
  else
    return -a;
}
/// CUDA 13.0 drops the sign of a negated operand when it joins two maxima, unless it is hidden.
inline i32 negate(i32 a) {
  asm("not.b32 %0, %0;" : "+r"(a));
  return u32(a) + 1;
}
template <class T>
T abs(T a) {
  if constexpr (is_integer<T>)
    return a < 0 ? negate(a) : a;
  else
    return fabs(a);
}
template <class T>
T relu(T a) {
  return a < 0 ? 0 : a;
}
template <class T>
T floor(T a) {
  if constexpr (is_integer<T>)
    return a;
  else
    return ::floor(a);
}
template <class T>
T ceil(T a) {
  if constexpr (is_integer<T>)
    return a;
  else
    return ::ceil(a);
}
template <class T>
T round(T a) {
  if constexpr (is_integer<T>)
    return a;
  else
    return rint(a);
}
template <class T>
T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
bool equal(T a, T b) {
  return a == b;
}
template <class T>
bool not_equal(T a, T b) {
  return a != b;
}
template <class T>
bool less(T a, T b) {
  return a < b;
}
template <class T>
bool less_equal(T a, T b) {
  return a <= b;
}
template <class T>
T select(bool first, T a, T b) {
  return first ? a : b;
}

using ::cos, ::expm1, ::fma, ::log, ::log1p, ::pow, ::rsqrt, ::sin, ::sqrt, ::tanh;

#if __CUDA_ARCH__ >= 800
inline f32 maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class To, class From>
auto cast(From a) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_same<To, bf16> && is_same<From, f32>) {
    // The upper of a pair is already in f32's place, and rounding pairs is the faster instruction.
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(a));
    return __uint_as_float(pair);
  } else
#endif
    return widen(convert<To>(a));
}

template <class T>
T divide(T a, T b) {
  if constexpr (approximates && is_same<T, f32>) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else {
    return a / b;
  }
}

template <class T>
T exp(T a) {
  if constexpr (approximates && is_same<T, f32>)
    return __expf(a);
  else
    return ::exp(a);
}

template <class T>
T erf(T a) {
  if constexpr (approximates && is_same<T, f32>) {
    // A fit of log2(erfc(x)) / x, which leaves a relative error of about 1e-5. Near 0 it would
    // cancel.
    const f32 x = fminf(fabs(a), 4);
    f32 power =
        x *
        fma(x,
            fma(x,
                fma(x, fma(x, fma(x, 2.3399873e-4F, -4.0853522e-3F), 3.1510353e-2F), -0.14999096F),
                -0.91815805F),
            -1.6279173F);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return fabs(a) > 0.01F ? copysignf(1 - power, a) : a * 1.1283792F;
  } else {
    return ::erf(a);
  }
}

template <class T>
T sigmoid(T a) {
  return divide<T>(1, 1 + exp(-a));
}

template <class T>
T remainder(T a, T b) {
  T rest = 0;
  if constexpr (!is_integer<T>)
    rest = fmod(a, b);
  else if (b != 0 && i64{b} != -1)
    rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// The same as `random_unit` on the host.
inline f32 random(u64 position, u64 key) {
  u64 bits = key + position * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return static_cast<i32>(bits >> 40) * 0x1p-24F;
}

}  // namespace op
