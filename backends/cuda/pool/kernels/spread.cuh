#pragma once

// The design "spread", backward for any window: a thread owns a strip of one row of dx, and loops
// over the outputs whose windows hold some of it.

#include "partial.cuh"

inline constexpr int strip = tile[width];
using Sums = Array<Array<Total, lanes>, strip>;

/// Calls `visit(output, offset)` for each window that holds one of `cells`, in order. `offset` is
/// the distance from the window's start to the first cell. A dilated axis takes only one cell.
template <class Visit>
void for_each_window_on(const Axis& axis, Span cells, Visit visit) {
  const Span windows = axis.covering(cells);
#pragma unroll 1
  for (Index output = windows.begin; output < windows.end;) {
    const Index offset = cells.begin - axis.start(output);
    Index taps_passed = offset;
    const Index miss = axis.dilation() == 1 ? 0 : take_digit(taps_passed, axis.is.dilation);
    if (miss == 0) visit(Position{output, 0, axis.outputs() - 1}, taps_passed);
    // The windows that step over the cell cost nothing.
    output +=
        axis.dilation() == 1 ? 1 : divide_up(miss == 0 ? axis.dilation() : miss, axis.is.stride);
  }
}

/// The derivative of a norm by one of its cells.
inline f64 lp_slope(Element cell, f64 norm) {
  const f64 magnitude = fabs(widen(cell));
  // Widening may drop the sign of a NaN.
  const bool negative = bit_cast<Bits<sizeof(Element)>>(cell) >> (8 * sizeof(Element) - 1);
  return magnitude == 0 ? 0 : power(magnitude / norm, lp_exponent - 1) * (negative ? -1 : 1);
}

inline Sums collect(const Block& block, const Place& first) {
  const Axes& axes = block.axes;
  const auto cells = [&](int axis, int count) {
    return Span{first[axis].base, min(first[axis].base + count, axes[axis].inputs())};
  };
  const Operand<Element, old_buffer, false, false> x(axes, block.targets, block.call.x,
                                                     block.first_plane, block.call.planes);
  Sums sums{};
  Place output = first;
  for_each_window_on(axes[width], cells(width, strip), [&](const Position& w, Index tap_w) {
    output[width] = w;
    const Index length = axes[width].stop(w.base) - axes[width].start(w.base);
    const auto holds = [&](int i) { return strip == 1 || Unsigned(tap_w + i) < Unsigned(length); };

    // An average gives every cell the same, so the windows of a column are added up first.
    Array<Total, lanes> column{};
    for_each_window_on(axes[depth], cells(depth, 1), [&](const Position& d, Index tap_d) {
      output[depth] = d;
      for_each_window_on(axes[height], cells(height, 1), [&](const Position& h, Index tap_h) {
        output[height] = h;
        const auto dy = block.source.load(output);
        const auto winners = kind == Kind::average ? Pack<Winner>{} : block.winners.load(output);
        const Total scale = kind == Kind::average ? axes.scale<Total>(block.call, output) : 1;
        const Index label = axes[depth].label(d.base, tap_d) * axes.label_pitch(depth) +
                            axes[height].label(h.base, tap_h) * axes.label_pitch(height) +
                            axes[width].label(w.base, tap_w);
        unrolled<lanes>([&](int lane) {
          const Total share = widen(dy[lane]);
          if (kind == Kind::average) {
            column[lane] = fma(share, scale, column[lane]);
          } else if (kind == Kind::lp) {
            sums[0][lane] += share * lp_slope(x.load(first)[lane], winners[lane]);
          } else {
            unrolled<strip>([&](int i) {
              if (holds(i) && winners[lane] == label + i) sums[i][lane] += share;
            });
          }
        });
      });
    });
    unrolled<strip * lanes>([&](int i) {
      if (kind == Kind::average && holds(i / lanes))
        sums[i / lanes][i % lanes] += column[i % lanes];
    });
  });
  return sums;
}

__global__ void __launch_bounds__(most_threads, least_blocks)
    spread_gradient(const __grid_constant__ Call call,
                    const __grid_constant__ GivenGeometry given) {
  static_assert(kind != Kind::lp || strip == 1);
  const Block block(Axes(given), call);
  block.fetch();
  block.for_each_tile(Pass::last, block.targets, [&](const Place& first) {
    const Sums sums = collect(block, first);
    unrolled<strip>([&](int i) {
      const Place cell = moved(first, 0, 0, i);
      block.store_gradient(cell, cell[width].within(block.targets.extent[width]),
                           [&](int lane) { return sums[i][lane]; });
    });
  });
  block.flush();
}
