#pragma once

// Where windows lie. With a `fixed` geometry, most of this is worked out by the compiler.

#include "arithmetic.cuh"

using Unsigned = Bits<sizeof(Index)>;
using Coordinates = Array<Index, axis_count>;

constexpr bool is_visited(int axis, int first, int last) {
  return (axis - first) * (axis - last) <= 0 && !is_unit[axis];
}

/// Calls `visit` for each axis from `first` to `last`, up or down, that has more than one cell.
/// It is spelt out because kernels take longer to compile with recursion, and twice as long with a
/// loop.
template <int first, int last, class Visit>
void for_axes(const Visit& visit) {
  constexpr int step = first < last ? 1 : -1;
  if constexpr (is_visited(first, first, last)) visit(first);
  if constexpr (is_visited(first + step, first, last)) visit(first + step);
  if constexpr (is_visited(first + 2 * step, first, last)) visit(first + 2 * step);
  if constexpr (is_visited(first + 3 * step, first, last)) visit(first + 3 * step);
  if constexpr (is_visited(first + 4 * step, first, last)) visit(first + 4 * step);
}

/// For `number` >= 0.
inline Index operator/(Index number, const Divisor& divisor) {
  if (fixed || sizeof(Index) == 8) return Unsigned(number) / Unsigned(divisor.value);
  return divisor.value == 1 ? number : __umulhi(number, divisor.multiplier) >> divisor.shift;
}

inline Index divide_up(Index number, const Divisor& divisor) {
  return (number + divisor.value - 1) / divisor;
}

/// Removes the last digit, in base `radix`, from `number` and returns it.
inline Index take_digit(Index& number, const Divisor& radix) {
  const Index whole = number;
  number = whole / radix;
  return whole - number * radix.value;
}

struct Span {
  Index begin;
  Index end;
};

/// `base + offset`, where the compiler knows the offset and bounds on the base. It can then drop
/// the checks of cells that lie at an edge for no thread.
struct Position {
  Index base = 0;
  Index least = 0;
  Index most = 0;
  Index offset = 0;

  Index value() const { return base + offset; }

  /// How far the cell `step` further on lies before 0.
  Index shortfall(int step) const {
    return fixed && least + step >= 0 ? 0 : max(-base - step, Index{0});
  }

  bool never_within(Index extent) const {
    return fixed && (most + offset < 0 || least + offset >= extent);
  }

  bool within(Index extent) const {
    const bool from_start = (fixed && least + offset >= 0) || base >= -offset;
    const bool before_end = (fixed && most + offset < extent) || base < extent - offset;
    return from_start & before_end;
  }
};

using Place = Array<Position, axis_count>;

inline Place moved(Place place, int d, int h, int w) {
  place[depth].offset += d;
  place[height].offset += h;
  place[width].offset += w;
  return place;
}

inline constexpr AxisGeometry unit_axis{};

struct Axis {
  const AxisGeometry& is;

  Index inputs() const { return is.input.value; }
  Index outputs() const { return is.output.value; }
  Index sources() const { return backward ? outputs() : inputs(); }
  Index targets() const { return backward ? inputs() : outputs(); }
  Index dilation() const { return dilated ? is.dilation.value : 1; }
  Index span() const { return dilation() * (is.kernel - 1) + 1; }
  bool adaptive() const { return !unrolls_windows && is.adaptive != 0; }

  /// The taps of a window that lie in its first or last `cells` cells.
  Index taps_in(Index cells) const { return dilated ? divide_up(cells, is.dilation) : cells; }

  /// The cell of a window's first tap, which may be padding, and the cell after its last.
  Index start(Index output) const {
    return adaptive() ? output * inputs() / is.output : output * is.stride.value - is.before;
  }
  Index stop(Index output) const {
    return adaptive() ? divide_up((output + 1) * inputs(), is.output) : start(output) + span();
  }

  /// The taps of a window that lie before `cell`, and those that lie at or after it.
  Index taps_before(const Position& output, Index cell) const {
    if (fixed && start(output.least + output.offset) >= cell) return 0;
    return taps_in(max(cell - start(output.value()), Index{0}));
  }
  Index taps_from(const Position& output, Index cell) const {
    if (fixed && stop(output.most + output.offset) <= cell) return 0;
    return taps_in(max(stop(output.value()) - cell, Index{0}));
  }

  /// The taps of a window that lie in `cells`, which may come out negative for none.
  Index taps_within(const Position& output, Span cells) const {
    const Index all = adaptive() ? stop(output.value()) - start(output.value()) : is.kernel;
    return all - taps_before(output, cells.begin) - taps_from(output, cells.end);
  }

  /// The input cells under some windows.
  Span read_by(Span windows) const {
    const Index begin = min(max(start(windows.begin), Index{0}), inputs());
    return {begin, max(begin, min(stop(windows.end - 1), inputs()))};
  }

  /// The windows over some input cells.
  Span covering(Span cells) const {
    if (adaptive()) {
      return {cells.begin * outputs() / is.input,
              min(divide_up(cells.end * outputs(), is.input), outputs())};
    }
    const Index end = min((cells.end - 1 + is.before) / is.stride + 1, outputs());
    const Index reach = max(cells.begin + is.before - span() + 1, Index{0});
    return {min(divide_up(reach, is.stride), end), end};
  }

  /// What this axis adds to the label of a winner, in units of `label_pitch`.
  Index label(Index output, Index tap) const {
    return labels == Label::index ? start(output) + tap * dilation() : tap;
  }
};

/// The kernel's parameter for the geometry. A fixed one need not be sent.
using GivenGeometry = Select<fixed, u8, Geometry>;

struct Axes {
  const Geometry& geometry;

  explicit Axes(const Geometry& given) : geometry(given) {}
  explicit Axes(u8) : geometry(fixed_geometry) {}

  Axis operator[](int axis) const {
    return {fixed ? fixed_geometry.axes[axis] : is_unit[axis] ? unit_axis : geometry.axes[axis]};
  }

  int threads() const { return geometry.threads; }

  Index label_pitch(int axis) const {
    const auto extent = [&](Axis inner) {
      return labels == Label::index ? inner.inputs() : inner.is.kernel;
    };
    return (axis < height ? extent((*this)[height]) : 1) *
           (axis < width ? extent((*this)[width]) : 1);
  }

  /// One over the divisor of an average.
  template <class Real>
  Real scale(const Call& call, const Place& output) const {
    if (!counts_cells) return call.scale;
    using Product = Select<sizeof(Index) == 8, f64, Index>;
    Product cells = 1;
    for_axes<depth, width>([&](int a) {
      const Axis axis = (*this)[a];
      const Index taps = axis.taps_within(output[a], {axis.is.counted_begin, axis.is.counted_end});
      // Only windows in loops can be empty.
      cells *= unrolls_windows ? taps : max(taps, Index{1});
    });
    return reciprocal(static_cast<Select<sizeof(Index) == 8, f64, Real>>(cells));
  }
};
