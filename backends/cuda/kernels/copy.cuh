#pragma once

#include "copy_axes.cuh"
#include "elements.cuh"

struct Offsets {
  i64 x = 0;
  i64 y = 0;
};

/// Where the row-major `position` in the first `count` axes lies.
inline Offsets locate(const CopyAxes& layout, int count, i64 position) {
  Offsets offsets;
  for (int i = count - 1; i >= 0; --i) {
    const CopyAxes::Axis& axis = layout.axes[i];
    const i64 rest = i == 0 ? 0 : position / axis.extent;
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

/// For x that is compact along the second last axis and y along the last. Squares of the two pass
/// through shared memory, so that a warp both reads and writes neighbours.
template <class From, class To>
__global__ void transpose(const From* x, To* y, i64 squares,
                          const __grid_constant__ CopyAxes layout) {
  constexpr int side = transposed_side;
  __shared__ To square[side][side + 1];
  const CopyAxes::Axis& rows = layout.axes[layout.count - 2];
  const CopyAxes::Axis& columns = layout.axes[layout.count - 1];
  const i64 down = (rows.extent + side - 1) / side;
  const i64 across = (columns.extent + side - 1) / side;
  const int lane = threadIdx.x % side;

  for (i64 index = blockIdx.x; index < squares; index += gridDim.x) {
    const i64 left = index % across * side;
    const i64 top = index / across % down * side;
    const Offsets at = locate(layout, layout.count - 2, index / across / down);
    for (int i = threadIdx.x / side; i < side; i += blockDim.x / side) {
      if (top + lane >= rows.extent || left + i >= columns.extent) break;
      square[lane][i] =
          convert<To>(x[at.x + (top + lane) * rows.x_stride + (left + i) * columns.x_stride]);
    }
    __syncthreads();
    for (int i = threadIdx.x / side; i < side; i += blockDim.x / side) {
      if (top + i >= rows.extent || left + lane >= columns.extent) break;
      y[at.y + (top + i) * rows.y_stride + (left + lane) * columns.y_stride] = square[i][lane];
    }
    __syncthreads();
  }
}
