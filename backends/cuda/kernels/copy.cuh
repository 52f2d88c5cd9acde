#pragma once

#include "copy_axes.cuh"
#include "elements.cuh"

struct Offsets {
  i64 x = 0;
  i64 y = 0;
};

/// Where the row-major `position` in the first `count` axes lies.
inline Offsets locate(const CopyAxes& layout, int count, u32 position) {
  Offsets offsets;
  for (int i = count - 1; i >= 0; --i) {
    const CopyAxes::Axis& axis = layout.axes[i];
    const u32 rest = i == 0 ? 0 : position / static_cast<u32>(axis.extent);
    const i64 step = position - rest * axis.extent;
    offsets.x += step * axis.x_stride;
    offsets.y += step * axis.y_stride;
    position = rest;
  }
  return offsets;
}

template <class T>
__global__ void fill(T* y, i64 count, f64 value) {
  const T element = convert<T>(value);
  for_each_item(count, [&](i64 i) { y[i] = element; });
}

/// For x that is compact along the second last axis and y along the last. Each block passes one
/// square of the two through shared memory, so that a warp both reads and writes neighbours.
template <class From, class To>
__global__ void __launch_bounds__(transposing_threads)
    transpose(const From* x, To* y, const __grid_constant__ CopyAxes layout) {
  constexpr int side = transposed_side;
  constexpr int step = transposing_threads / side;
  // One more word in each row puts the cells of a column in different banks.
  __shared__ To square[side][side + (sizeof(To) < 4 ? 4 / sizeof(To) : 1)];
  const CopyAxes::Axis& rows = layout.axes[layout.count - 2];
  const CopyAxes::Axis& columns = layout.axes[layout.count - 1];
  const u32 down = (rows.extent + side - 1) / side;
  const u32 across = (columns.extent + side - 1) / side;
  const i64 left = i64{blockIdx.x % across} * side;
  const i64 top = i64{blockIdx.x / across % down} * side;
  const int height = min(rows.extent - top, i64{side});
  const int width = min(columns.extent - left, i64{side});
  const Offsets at = locate(layout, layout.count - 2, blockIdx.x / across / down);
  const int lane = threadIdx.x % side;
  const int first = threadIdx.x / side;

  // All of a thread's loads are in flight before it waits for one.
  From cells[side / step]{};
  x += at.x + (top + lane) * rows.x_stride + (left + first) * columns.x_stride;
#pragma unroll
  for (int i = 0; i < side / step; ++i, x += step * columns.x_stride) {
    if (lane < height && first + i * step < width) cells[i] = *x;
  }
#pragma unroll
  for (int i = 0; i < side / step; ++i) square[lane][first + i * step] = convert<To>(cells[i]);
  __syncthreads();
  y += at.y + (top + first) * rows.y_stride + (left + lane) * columns.y_stride;
#pragma unroll
  for (int i = 0; i < side / step; ++i, y += step * rows.y_stride) {
    if (lane < width && first + i * step < height) *y = square[first + i * step][lane];
  }
}
