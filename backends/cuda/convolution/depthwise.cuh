#pragma once

// The three passes of a depthwise convolution in channels-last. A thread has a few channels of one
// tile in its registers, and reads each cell that the tile needs once. Every loop is unrolled, so
// which tap joins which cells is known when it compiles. depthwise.cpp writes the constants.

#include "elements.cuh"

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

/// A tile is in cells of y, but for the data pass in cells of x, which are a multiple of the
/// stride.
template <int Kernel, int stride, int dilation, int before, int Tile>
struct Window {
  static constexpr int kernel = Kernel, tile = Tile, reach = (kernel - 1) * dilation;
  /// The cells of the other tensor that a tile reads: the first for the first tile, how many, and
  /// how much further on the next tile's are.
  static constexpr int first = is_data ? 64 - (reach - before + 64 * stride) / stride : -before;
  static constexpr int count =
      is_data ? (tile - 1 + before) / stride - first + 1 : (tile - 1) * stride + reach + 1;
  static constexpr int step = is_data ? tile / stride : tile * stride;

  /// The cell of the tile that a tap joins to one of those, or -1.
  static constexpr int own_cell(int read, int tap) {
    const int shift = tap * dilation - before;
    const int cell = is_data ? (first + read) * stride + shift : first + read - shift;
    if (cell < 0 || (!is_data && cell % stride != 0)) return -1;
    const int own = is_data ? cell : cell / stride;
    return own < tile ? own : -1;
  }
};

using T = ELEMENT;
using Down = Window<DOWN>;
using Across = Window<ACROSS>;
inline constexpr int vectors = channels / width;
inline constexpr int taps = Down::kernel * Across::kernel;

struct Sizes {
  /// Of the tensor that is cut into tiles, and of the one that they read.
  int own_rows, own_columns, read_rows, read_columns;
  int tiles_down, tiles_across, tiles;
};

struct alignas(sizeof(T) * width) Vector {
  T of[width];
};
using Values = f32[width];

inline void load(Values& values, const T* address, bool exists = true) {
  Vector vector{};
  if (exists) vector = *reinterpret_cast<const Vector*>(address);
  UNROLLED(i, width) values[i] = widen(vector.of[i]);
}

class Tile {
 public:
  Tile(const Sizes& sizes, u32 number, int channel) : sizes_(sizes), channel_(channel) {
    const u32 line = number / sizes.tiles_across;
    image_ = line / sizes.tiles_down;
    row_ = line - image_ * sizes.tiles_down;
    column_ = number - line * sizes.tiles_across;
  }

  /// Calls `visit(row, column, address, exists)` for each of its own cells.
  template <class Element, class Visit>
  void each_own(Element* tensor, Visit visit) const {
    each<Down::tile, Across::tile>(tensor, row_ * Down::tile, column_ * Across::tile,
                                   sizes_.own_rows, sizes_.own_columns, visit);
  }

  /// Calls `visit(values, row, column, tap)` for each product, with the cell of the tile.
  template <class Visit>
  void each_product(const T* other, Visit visit) const {
    each<Down::count, Across::count>(
        other, row_ * Down::step + Down::first, column_ * Across::step + Across::first,
        sizes_.read_rows, sizes_.read_columns, [&](int r, int c, const T* address, bool exists) {
          Values values;
          load(values, address, exists);
          UNROLLED(i, Down::kernel) {
            const int row = Down::own_cell(r, i);
            UNROLLED(j, Across::kernel) {
              const int column = Across::own_cell(c, j);
              if (row >= 0 && column >= 0) visit(values, row, column, i * Across::kernel + j);
            }
          }
        });
  }

 private:
  template <int rows, int columns, class Element, class Visit>
  void each(Element* tensor, int top, int left, int all_rows, int all_columns, Visit visit) const {
    UNROLLED(r, rows) {
      Element* first =
          tensor + (((image_ * all_rows + top + r) * all_columns + left) * channels + channel_);
      UNROLLED(c, columns)
      visit(r, c, first + c * channels, u32(top + r) < all_rows && u32(left + c) < all_columns);
    }
  }

  const Sizes& sizes_;
  int channel_, image_, row_, column_;
};

#ifndef GIVES_WEIGHT
/// The forward or the data pass. The weight is `[tap][channel]`.
__global__ void __launch_bounds__(threads, least_blocks)
    depthwise(const T* __restrict__ from, const T* __restrict__ weight, const T* __restrict__ bias,
              T* __restrict__ to, const __grid_constant__ Sizes sizes) {
  const u32 item = blockIdx.x * threads + threadIdx.x;
  if (item / vectors >= sizes.tiles) return;
  const int channel = item % vectors * width;
  const Tile tile(sizes, item / vectors, channel);

  Values factors[taps], start, sums[Down::tile][Across::tile];
  UNROLLED(tap, taps) load(factors[tap], weight + tap * channels + channel);
  load(start, bias + channel, has_bias);
  tile.each_own(to, [&](int row, int column, T*, bool) {
    UNROLLED(i, width) sums[row][column][i] = start[i];
  });
  tile.each_product(from, [&](const Values& values, int row, int column, int tap) {
    UNROLLED(i, width) sums[row][column][i] = fma(values[i], factors[tap][i], sums[row][column][i]);
  });
  tile.each_own(to, [&](int row, int column, T* address, bool exists) {
    Vector vector;
    UNROLLED(i, width) vector.of[i] = narrow<T>(sums[row][column][i]);
    if (exists) *reinterpret_cast<Vector*>(address) = vector;
  });
}
#else
/// A block takes many tiles of `team` vectors of channels, and leaves `[part][tap][channel]`.
__global__ void __launch_bounds__(threads, least_blocks)
    depthwise(const T* __restrict__ dy, const T* __restrict__ x, f32* __restrict__ partial,
              const __grid_constant__ Sizes sizes) {
  constexpr int teams = threads / team, segments = (vectors + team - 1) / team;
  const int part = blockIdx.x / segments;
  const int first = blockIdx.x % segments * team * width;
  const int channel = first + threadIdx.x % team * width;

  Values sums[taps]{};
  for (u32 number = part * teams + threadIdx.x / team; number < sizes.tiles && channel < channels;
       number += gridDim.x / segments * teams) {
    const Tile tile(sizes, number, channel);
    Values slopes[Down::tile][Across::tile];
    tile.each_own(dy, [&](int row, int column, const T* address, bool exists) {
      load(slopes[row][column], address, exists);
    });
    tile.each_product(x, [&](const Values& values, int row, int column, int tap) {
      UNROLLED(i, width) sums[tap][i] = fma(values[i], slopes[row][column][i], sums[tap][i]);
    });
  }

  constexpr int held = team * width;
  __shared__ f32 shared[Across::kernel][teams][held];
  UNROLLED(row, Down::kernel) {
    __syncthreads();
    UNROLLED(j, Across::kernel) {
      UNROLLED(i, width)
      shared[j][threadIdx.x / team][threadIdx.x % team * width + i] =
          sums[row * Across::kernel + j][i];
    }
    __syncthreads();
    for (int at = threadIdx.x; at < Across::kernel * held; at += threads) {
      f32 total = 0;
      for (int k = 0; k < teams; ++k) total += shared[at / held][k][at % held];
      const int tap = row * Across::kernel + at / held;
      if (first + at % held < channels)
        partial[(part * taps + tap) * channels + first + at % held] = total;
    }
  }
}
#endif
