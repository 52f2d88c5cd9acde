#pragma once

// The instructions that compute, with stand-ins for older GPUs. NaN beats every number.

#include "array.cuh"

/// `if_later` where the later value beats the earlier one, which keeps a tie.
template <class T, class Tap>
Tap pick_winner(T earlier, T later, Tap if_earlier, Tap if_later) {
  if (last_nan_wins) return (later > earlier) | (later != later) ? if_later : if_earlier;
  return !(later <= earlier) & (earlier == earlier) ? if_later : if_earlier;
}

template <class T>
T larger(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_same<T, f32>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return pick_winner(a, b, a, b);
}

/// Two f16 or bf16 values, whose taps are the halves of one word too.
template <class T>
struct Pair {
  u32 bits;
};

template <class T>
Pair<T> larger(Pair<T> a, Pair<T> b) {
  if constexpr (is_same<T, f16>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));
  }
  return a;
}

/// All ones in each half where a >= b.
template <class T>
u32 at_least(Pair<T> a, Pair<T> b) {
  u32 mask;
  if constexpr (is_same<T, f16>) {
    asm("set.ge.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a.bits), "r"(b.bits));
  } else {
    asm("set.ge.u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(a.bits), "r"(b.bits));
  }
  return mask;
}

template <class T>
u32 pick_winner(Pair<T> earlier, Pair<T> later, u32 if_earlier, u32 if_later) {
  const u32 may_lose = at_least(earlier, earlier) | (last_nan_wins ? ~at_least(later, later) : 0);
  const u32 beaten = ~at_least(earlier, later) & may_lose;
  return (if_later & beaten) | (if_earlier & ~beaten);
}

/// For a whole number. A step of Newton's method makes it as good as a division.
inline f32 reciprocal(f32 value) {
  f32 guess;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(value));
  return fma(guess, fma(-value, guess, 1.0f), guess);
}
inline f64 reciprocal(f64 value) { return 1 / value; }

/// Adds to each of two sums if its half of `taps` is `tap`. As halves, both compare at once.
inline void add_where_tap(u32 taps, u32 tap, f32* sums, const f32* shares) {
  asm("{ .reg .pred p, q; setp.eq.f16x2 p|q, %2, %3; @p add.rn.f32 %0, %0, %4; @q add.rn.f32 %1, "
      "%1, %5; }"
      : "+f"(sums[0]), "+f"(sums[1])
      : "r"(taps), "r"(tap * 0x10001), "f"(shares[0]), "f"(shares[1]));
}
