#pragma once

// See folded.cpp. A thread has eight channels of one folded cell.

#include "elements.cuh"

struct Geometry {
  i64 vectors, folded_rows, folded_columns;
  /// Of the plain tensor, with its padding and the strides of its four axes.
  i64 rows, columns, top, left, strides[4];
};

template <int channels, int down, int across, bool unfolds>
__global__ void fold(u16* plain, uint4* folded, const __grid_constant__ Geometry geometry) {
  constexpr int used = channels * down * across;
  constexpr u32 per_cell = (used + 7) / 8;
  const u32 vector = blockIdx.x * blockDim.x + threadIdx.x;
  if (vector >= geometry.vectors) return;
  const u32 cell = vector / per_cell;
  const u32 line = cell / static_cast<u32>(geometry.folded_columns);
  const u32 image = line / static_cast<u32>(geometry.folded_rows);
  const int top = (line - image * geometry.folded_rows) * down - geometry.top;
  const int left = (cell - line * geometry.folded_columns) * across - geometry.left;
  plain += image * geometry.strides[0];

  alignas(16) u16 values[8]{};
  if (unfolds) *reinterpret_cast<uint4*>(values) = folded[vector];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const u32 channel = vector % per_cell * 8 + i;
    const u32 row = top + channel / (channels * across);
    const u32 column = left + channel / channels % across;
    if (channel >= used || row >= u32(geometry.rows) || column >= u32(geometry.columns)) continue;
    u16& element = plain[channel % channels * u32(geometry.strides[1]) +
                         row * u32(geometry.strides[2]) + column * u32(geometry.strides[3])];
    if (unfolds)
      element = values[i];
    else
      values[i] = element;
  }
  if (!unfolds) folded[vector] = *reinterpret_cast<uint4*>(values);
}
