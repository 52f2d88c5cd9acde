#pragma once

// The three passes of a depthwise convolution in channels-last. A thread has a few channels of a
// strip some columns wide, and walks down it. It reads each row once, while it works on the row
// before, and keeps in a ring of registers the rows of its own strip that are still in reach.
// Which tap joins which cells is known when it compiles. depthwise.cpp writes the constants.

#include "elements.cuh"

using T = ELEMENT;

// A thread's own cells are those of y, and it reads x. For the data pass it is the other way round.
template <int Kernel, int Stride, int Dilation, int Before>
struct Window {
  static constexpr int kernel = Kernel, stride = Stride, dilation = Dilation, before = Before;
  static constexpr int reach = (kernel - 1) * dilation;
};

/// Each step reads `reads` rows, and finishes the first `finishes` rows of the ring.
struct Down : Window<DOWN> {
  static constexpr int reads = is_data ? 1 : stride, finishes = is_data ? stride : 1;
  /// How many steps go by before the first row is finished.
  static constexpr int lag = reach / stride;
  static constexpr int ring = is_data ? (lag + 1) * stride : lag + 1;

  static constexpr int first_read(int step) {
    return is_data ? step - lag : step * stride - before;
  }
  static constexpr int first_own(int step) {
    return is_data ? (step - lag) * stride - before : step - lag;
  }
  /// The row of the ring that a tap joins to a row that is read, or -1.
  static constexpr int own(int read, int tap) {
    const int back = tap * dilation - read;
    return is_data ? back : back >= 0 && back % stride == 0 ? lag - back / stride : -1;
  }
};

struct Across : Window<ACROSS> {
  /// The columns that a strip reads: the first for the first strip, how many, and how much further
  /// on the next strip's are.
  static constexpr int first = is_data ? 64 - (reach - before + 64 * stride) / stride : -before;
  static constexpr int reads =
      is_data ? (strip - 1 + before) / stride - first + 1 : (strip - 1) * stride + reach + 1;
  static constexpr int step = is_data ? strip / stride : strip * stride;

  static constexpr int own(int read, int tap) {
    const int shift = tap * dilation - before;
    const int cell = is_data ? (first + read) * stride + shift : first + read - shift;
    if (cell < 0 || (!is_data && cell % stride != 0)) return -1;
    const int column = is_data ? cell : cell / stride;
    return column < strip ? column : -1;
  }
};

inline constexpr int vectors = channels / width;
inline constexpr int taps = Down::kernel * Across::kernel;

struct Sizes {
  int own_rows, own_columns, read_rows, read_columns;
  /// An image is cut into `pieces` down and `strips` across. Each piece finishes rows at so many
  /// steps.
  int pieces, strips, steps, items;
};

using Values = f32[width];

/// A thread's channels of one cell, as they were loaded. Whole words take half the registers.
struct Raw {
  static constexpr int words = (sizeof(T) * width + 3) / 4;
  struct alignas(4 * words) Words {
    u32 of[words];
  } bits;

  void load(const T* address, bool exists = true) {
    bits = {};
    if (exists && sizeof(T) * width == 2) bits.of[0] = *reinterpret_cast<const u16*>(address);
    if (exists && sizeof(T) * width > 2) bits = *reinterpret_cast<const Words*>(address);
  }

  void widen_into(Values& values) const {
    UNROLLED(i, width) {
      const u32 word = bits.of[i * sizeof(T) / 4];
      values[i] = is_same<T, f16>   ? widen(f16{u16(i % 2 == 0 ? word : word >> 16)})
                  : is_same<T, f32> ? __uint_as_float(word)
                                    : __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xffff0000);
    }
  }
};

/// Some neighbouring columns of one image.
template <int count, class Element>
struct Columns {
  Element* first;
  int left, rows, columns;

  Columns(Element* tensor, int image, int channel, int from, int height, int length)
      : first(tensor + ((image * height * length + from) * channels + channel)),
        left(from),
        rows(height),
        columns(length) {}

  bool has(int row) const { return u32(row) < u32(rows); }
  bool has(int row, int column) const { return has(row) && u32(left + column) < u32(columns); }
  Element* at(int row) const { return first + row * columns * channels; }
  void load(Raw (&cells)[count], int row) const {
    const Element* cell = at(row);
    UNROLLED(c, count) cells[c].load(cell + c * channels, has(row, c));
  }
};

/// One piece of one strip.
struct Item {
  int image, column, begin, end;

  Item(const Sizes& sizes, u32 number) {
    const u32 line = number / sizes.strips;
    image = line / sizes.pieces;
    column = number - line * sizes.strips;
    begin =
        (line - image * sizes.pieces) * sizes.steps + (is_data ? Down::before / Down::stride : 0);
    end = begin + sizes.steps + Down::lag;
  }
};

/// Calls `prepare(step)`, then `multiply(values, ring row, column, tap)` for each product of the
/// step, and then `finish(step)`.
template <class Prepare, class Multiply, class Finish>
void walk(const T* tensor, const Sizes& sizes, const Item& item, int channel, Prepare prepare,
          Multiply multiply, Finish finish) {
  const Columns<Across::reads, const T> read(tensor, item.image, channel,
                                             item.column * Across::step + Across::first,
                                             sizes.read_rows, sizes.read_columns);
  Raw next[Down::reads][Across::reads];
  UNROLLED(r, Down::reads) read.load(next[r], Down::first_read(item.begin) + r);
#pragma unroll 1
  for (int step = item.begin; step < item.end; ++step) {
    const int top = Down::first_read(step);
    Values cells[Down::reads][Across::reads];
    UNROLLED(r, Down::reads) {
      UNROLLED(c, Across::reads) next[r][c].widen_into(cells[r][c]);
      read.load(next[r], step + 1 < item.end ? top + Down::reads + r : -1);
    }
    prepare(step);
    // Only for a large window is it worth a branch to skip the padding.
    if (taps <= 9 || (top + Down::reads > 0 && top < sizes.read_rows)) {
      UNROLLED(r, Down::reads) UNROLLED(i, Down::kernel) {
        const int row = Down::own(r, i);
        UNROLLED(j, Across::kernel) UNROLLED(c, Across::reads) {
          const int column = Across::own(c, j);
          if (row >= 0 && column >= 0) multiply(cells[r][c], row, column, i * Across::kernel + j);
        }
      }
    }
    finish(step);
  }
}

using Ring = Values[Down::ring][strip];

inline void advance(Ring& ring, const Values& fresh) {
  UNROLLED(r, Down::ring) UNROLLED(c, strip) UNROLLED(i, width) {
    ring[r][c][i] = r + Down::finishes < Down::ring ? ring[r + Down::finishes][c][i] : fresh[i];
  }
}

#ifndef GIVES_WEIGHT
struct alignas(sizeof(T) * width) Vector {
  T of[width];
};

/// The forward or the data pass. The weight is `[tap][channel]`.
__global__ void __launch_bounds__(threads, least_blocks)
    depthwise(const T* __restrict__ from, const T* __restrict__ weight, const T* __restrict__ bias,
              T* __restrict__ to, const __grid_constant__ Sizes sizes) {
  const u32 number = blockIdx.x * threads + threadIdx.x;
  if (number / vectors >= sizes.items) return;
  const int channel = number % vectors * width;
  const Item item(sizes, number / vectors);
  const Columns<strip, T> own(to, item.image, channel, item.column * strip, sizes.own_rows,
                              sizes.own_columns);

  Values factors[taps], start;
  Raw raw;
  UNROLLED(tap, taps) {
    raw.load(weight + tap * channels + channel);
    raw.widen_into(factors[tap]);
  }
  raw.load(bias + channel, has_bias);
  raw.widen_into(start);
  Ring sums;
  UNROLLED(r, Down::ring) UNROLLED(c, strip) UNROLLED(i, width) sums[r][c][i] = start[i];
  walk(
      from, sizes, item, channel, [](int) {},
      [&](const Values& values, int row, int column, int tap) {
        UNROLLED(i, width)
        sums[row][column][i] = fma(values[i], factors[tap][i], sums[row][column][i]);
      },
      [&](int step) {
        UNROLLED(r, Down::finishes) {
          const int row = step >= item.begin + Down::lag ? Down::first_own(step) + r : -1;
          T* cell = own.at(row);
          UNROLLED(c, strip) {
            Vector vector;
            UNROLLED(i, width) vector.of[i] = narrow<T>(sums[r][c][i]);
            if (own.has(row, c)) *reinterpret_cast<Vector*>(cell + c * channels) = vector;
          }
        }
        advance(sums, start);
      });
}
#else
/// A block takes many items of `team` vectors of channels, and leaves `[part][tap][channel]`.
__global__ void __launch_bounds__(threads, least_blocks)
    depthwise(const T* __restrict__ dy, const T* __restrict__ x, f32* __restrict__ partial,
              const __grid_constant__ Sizes sizes) {
  constexpr int teams = threads / team, segments = (vectors + team - 1) / team;
  const int part = blockIdx.x / segments;
  const int first = blockIdx.x % segments * team * width;
  const int channel = first + threadIdx.x % team * width;

  Values sums[taps]{};
  for (u32 number = part * teams + threadIdx.x / team; number < sizes.items && channel < channels;
       number += gridDim.x / segments * teams) {
    const Item item(sizes, number);
    const Columns<strip, const T> own(dy, item.image, channel, item.column * strip, sizes.own_rows,
                                      sizes.own_columns);
    Ring slopes{};
    Raw next[strip];
    own.load(next, item.begin);
    walk(
        x, sizes, item, channel,
        [&](int step) {
          UNROLLED(c, strip) next[c].widen_into(slopes[Down::lag][c]);
          own.load(next, step + 1 < item.begin + sizes.steps ? step + 1 : -1);
        },
        [&](const Values& values, int row, int column, int tap) {
          UNROLLED(i, width) sums[tap][i] = fma(values[i], slopes[row][column][i], sums[tap][i]);
        },
        [&](int) { advance(slopes, Values{}); });
  }

  constexpr int held = team * width;
  __shared__ f32 shared[Across::kernel][teams][held];
  UNROLLED(row, Down::kernel) {
    __syncthreads();
    UNROLLED(j, Across::kernel)
    UNROLLED(i, width)
    shared[j][threadIdx.x / team][threadIdx.x % team * width + i] =
        sums[row * Across::kernel + j][i];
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
