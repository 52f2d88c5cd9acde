#pragma once

// x is `[outer][length][inner]`, and y is `[outer][count][inner]`.

#include "elements.cuh"

/// `Bits` is any type of the element's size.
template <class Bits, bool index_per_element>
__global__ void gather(const Bits* x, const i64* indices, Bits* y, i64 elements, i64 length,
                       i64 count, i64 inner) {
  for_each_item(elements, [&](i64 i) {
    const i64 line = i / inner;
    const i64 index = indices[index_per_element ? i : line % count];
    y[i] = index >= 0 && index < length ? x[(line / count * length + index) * inner + i % inner]
                                        : Bits{};
  });
}

/// Onto zeros. Each line of dx is cut into `bands`, and one thread adds up all that falls into a
/// band. That takes no atomics, so the sums are the same every time.
template <class T, bool index_per_element>
__global__ void scatter_add(const T* dy, const i64* indices, T* dx, i64 threads, i64 length,
                            i64 count, i64 inner, i64 bands) {
  const i64 band_length = (length + bands - 1) / bands;
  for_each_item(threads, [&](i64 i) {
    const i64 outer = i / inner / bands;
    const i64 begin = i / inner % bands * band_length;
    const i64 end = min(begin + band_length, length);
    for (i64 j = 0; j < count; ++j) {
      const i64 from = (outer * count + j) * inner + i % inner;
      const i64 index = indices[index_per_element ? from : j];
      if (index >= begin && index < end)
        dx[(outer * length + index) * inner + i % inner] += dy[from];
    }
  });
}

/// Leaves in each cell of `claims`, which starts as zeros and is laid out like x, one more than the
/// last position along the axis that has its index. A maximum does not depend on the order.
template <class Position, bool index_per_element>
__global__ void claim(const i64* indices, Position* claims, Position elements, Position length,
                      Position count, Position inner) {
  for_each_item(elements, [&](Position i) {
    const Position line = i / inner;
    const i64 index = indices[index_per_element ? i : line % count];
    if (index >= 0 && index < length)
      atomicMax(&claims[(line / count * length + index) * inner + i % inner], line % count + 1);
  });
}

template <class Position, class Bits>
__global__ void put_claimed(const Bits* y, const Position* claims, Bits* x, Position elements,
                            Position length, Position count, Position inner) {
  for_each_item(elements, [&](Position i) {
    const Position claim = claims[i];
    x[i] = claim == 0 ? Bits{} : y[(i / inner / length * count + claim - 1) * inner + i % inner];
  });
}
