#pragma once

// Arrays that live in registers, which they do as long as every index ends up a constant.

#include "elements.cuh"

/// The unsigned integer of that size.
template <int bytes>
using Bits = Select<bytes == 1, u8, Select<bytes == 2, u16, Select<bytes == 4, u32, u64>>>;

template <class To, class From>
To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

template <class T, int count>
struct Array {
  T items[count];

  constexpr T& operator[](int i) { return items[i]; }
  constexpr const T& operator[](int i) const { return items[i]; }
};

/// An array that moves to and from memory in the widest pieces. Its size is a power of two.
template <class T, int count>
struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) Vector {
  Array<T, count> array;
};

template <int count, class Step>
void unrolled(const Step& step) {
  if constexpr (count == 1) {
    step(0);
  } else if constexpr (count > 1) {
#pragma unroll
    for (int i = 0; i < count; ++i) step(i);
  }
}

template <int count, class Make>
auto generate(const Make& make) {
  Array<decltype(make(0)), count> array;
  if constexpr (count == 1) {
    array.items[0] = make(0);
  } else {
#pragma unroll
    for (int i = 0; i < count; ++i) array.items[i] = make(i);
  }
  return array;
}
