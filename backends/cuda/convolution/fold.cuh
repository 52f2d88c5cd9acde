#pragma once

// See folded.cpp. A weight is folded like a batch of images, once for each result of a block.

#include "elements.cuh"

struct Geometry {
  i64 items, folded_images, folded_rows, folded_columns;
  /// Of the plain tensor, with its padding. Each repeat of it lies `shift` further right.
  i64 images, rows, columns, top, left, shift, strides[4];
};

/// A thread has eight channels of one folded cell.
template <int channels, int down, int across>
__global__ void fold(const u16* __restrict__ plain, uint4* folded,
                     const __grid_constant__ Geometry geometry) {
  constexpr int used = channels * down * across;
  constexpr u32 per_cell = (used + 7) / 8;
  const u32 vector = blockIdx.x * blockDim.x + threadIdx.x;
  if (vector >= geometry.items) return;
  const u32 cell = vector / per_cell;
  const u32 line = cell / u32(geometry.folded_columns);
  const u32 image = line / u32(geometry.folded_rows);
  const u32 repeat = image / u32(geometry.images);
  const int top = (line - image * geometry.folded_rows) * down - geometry.top;
  const int left =
      (cell - line * geometry.folded_columns) * across - geometry.left - repeat * geometry.shift;
  plain += (image - repeat * geometry.images) * geometry.strides[0];

  alignas(16) u16 values[8]{};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const u32 channel = vector % per_cell * 8 + i;
    const u32 row = top + channel / (channels * across);
    const u32 column = left + channel / channels % across;
    if (channel < used && row < u32(geometry.rows) && column < u32(geometry.columns))
      values[i] = plain[channel % channels * u32(geometry.strides[1]) +
                        row * u32(geometry.strides[2]) + column * u32(geometry.strides[3])];
  }
  folded[vector] = *reinterpret_cast<uint4*>(values);
}

/// A thread adds up the repeats of one element of a row-major weight.
template <class T, int channels, int down, int across>
__global__ void unfold(const T* folded, T* plain, const __grid_constant__ Geometry geometry) {
  constexpr int per_cell = (channels * down * across + 7) / 8 * 8;
  for_each_item(geometry.items, [&](i64 item) {
    const i64 row = item / geometry.columns % geometry.rows;
    const i64 channel = item / geometry.strides[1] % channels;
    f32 sum = 0;
    for (i64 image = item / geometry.strides[0], column = item % geometry.columns;
         image < geometry.folded_images; image += geometry.images, column += geometry.shift) {
      const i64 cell =
          (image * geometry.folded_rows + row / down) * geometry.folded_columns + column / across;
      sum += widen(
          folded[cell * per_cell + (row % down * across + column % across) * channels + channel]);
    }
    plain[item] = narrow<T>(sum);
  });
}
