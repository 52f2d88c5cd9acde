#pragma once

// The element types, named as in DType, and what every kernel needs.

using f32 = float;
using f64 = double;
using i32 = int;
using i64 = long long;
using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B>
inline constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <bool condition, class A, class B>
struct Selection {
  using Type = A;
};
template <class A, class B>
struct Selection<false, A, B> {
  using Type = B;
};
template <bool condition, class A, class B>
using Select = typename Selection<condition, A, B>::Type;

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

template <class T>
inline constexpr bool is_integer =
    is_same<T, i32> || is_same<T, i64> || is_same<T, u8> || is_same<T, i8> || is_same<T, bool>;

/// The exact value, in the type to compute in.
template <class T>
T widen(T value) {
  return value;
}
inline f32 widen(bf16 value) { return __uint_as_float(u32{value.bits} << 16); }
inline f32 widen(f16 value) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

template <class T>
using Wide = decltype(widen(T{}));

/// Rounds to nearest even.
template <class T>
T narrow(f32 value) {
  if constexpr (is_same<T, f16>) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
  } else if constexpr (is_same<T, bf16>) {
    bf16 result;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
    const u32 bits = __float_as_uint(value);
    result.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return result;
  } else {
    return value;
  }
}

template <class T>
T narrow(f64 value) {
  if constexpr (sizeof(T) == 2) {
    // Cutting off and marking an inexact result as odd keeps the second rounding right.
    const f32 cut = __double2float_rz(value);
    return narrow<T>(__uint_as_float(__float_as_uint(cut) | (cut != value ? 1 : 0)));
  } else {
    return static_cast<T>(value);
  }
}

/// Between any two element types. An integer result saturates, and NaN gives 0.
template <class To, class From>
To convert(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_same<To, bool>) {
    return widen(value) != 0;
  } else if constexpr (is_integer<To>) {
    constexpr To most = is_same<To, u8> ? 255 : ~u64{0} >> (65 - 8 * sizeof(To));
    constexpr To least = is_same<To, u8> ? 0 : -most - 1;
    const auto wide = widen(value);
    if constexpr (is_integer<From>)
      return max(min(i64{wide}, i64{most}), i64{least});
    else
      return wide != wide ? 0 : wide >= most ? most : wide <= least ? least : static_cast<To>(wide);
  } else if constexpr (is_integer<From>) {
    if constexpr (sizeof(From) == 1)
      return narrow<To>(static_cast<f32>(value));
    else
      return narrow<To>(static_cast<f64>(value));
  } else {
    return narrow<To>(widen(value));
  }
}

/// For a kernel that starts while the one before is ending, and lets the next one do the same. It
/// may load nothing through the read-only path: the compiler would move that in front of the wait.
inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Spreads `visit(0)` to `visit(count - 1)` over the threads of a grid of any size.
template <class Visit>
void for_each_item(i64 count, Visit visit) {
  const i64 threads = i64{gridDim.x} * blockDim.x;
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) visit(i);
}
