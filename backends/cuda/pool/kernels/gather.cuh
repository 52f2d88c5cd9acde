#pragma once

// The design "gather", backward: a thread owns a tile of dx that is some strides large, loads each
// output that touches it once, and adds up each cell's shares. Which tap of which window lands on
// which cell is known when compiling. This is also the last pass of the design "walk".

#include "walk.cuh"

constexpr int floor_divide(int a, int b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The windows that touch a tile along one axis, counted from the one at the tile's own stride.
struct Reach {
  Taps window;
  int cells;

  constexpr explicit Reach(int axis)
      : window(taps_of(Pass::last, axis)), cells(tile_of(Pass::last, axis)) {}

  constexpr int first() const {
    return -floor_divide(window.span() - 1 - window.phase, window.stride);
  }
  constexpr int count() const { return (cells - 1 + window.phase) / window.stride - first() + 1; }
};

/// Calls `visit(window, tap)` for each window that holds `cell`, in order.
template <int axis, class Visit>
void for_each_tap_on(const Block& block, const Place& first_output, int cell, const Visit& visit) {
  constexpr Reach reach(axis);
  constexpr Taps window = reach.window;
  // Without dilation, only every stride-th tap can land on the cell.
  constexpr int step = window.dilation == 1 ? window.stride : 1;
  constexpr int candidates = (window.kernel + step - 1) / step;
  unrolled<candidates>([&](int i) {
    const int tap = (cell + window.phase) % step + (candidates - 1 - i) * step;
    const int start = cell + window.phase - tap * window.dilation;
    Position output = first_output[axis];
    output.offset = start / window.stride - reach.first();
    if (tap >= window.kernel || start % window.stride != 0) return;
    if (!pools(Pass::last, axis) || !output.never_within(block.axes[axis].outputs()))
      visit(output.offset, tap);
  });
}

/// What one output hands back.
template <class Winners>
struct Share {
  Array<Value, lanes> dy;
  Pack<Winners> winners;

  /// Adds it to the cell that has `label` in its window.
  void add_to(Array<Value, lanes>& sums, Index label) const {
    if constexpr (labels == Label::tap && lanes % 2 == 0 && is_same<Value, f32>) {
      unrolled<lanes / 2>(
          [&](int i) { add_where_tap(winners.halves(2 * i), label, &sums[2 * i], &dy[2 * i]); });
    } else {
      unrolled<lanes>([&](int lane) {
        const bool won =
            labels == Label::tap ? winners.bits(lane) == label : winners[lane] == label;
        if (kind == Kind::average || won) sums[lane] += dy[lane];
      });
    }
  }
};

template <class T, class Winners>
Share<Winners> share_of(const Pack<T>& dy, const Pack<Winners>& winners, Value scale = 1) {
  return {generate<lanes>([&](int lane) { return widen(dy[lane]) * scale; }), winners};
}

template <class Load>
void gather_tile(const Block& block, const Place& first_cell, Load load) {
  using Shape = Tile<Pass::last>;
  Place first_output = first_cell;
  for_axes<depth, width>([&](int a) {
    const auto output = [&](Index cell) -> Index {
      return Unsigned(cell + block.axes[a].is.before) / taps[a].stride + Reach(a).first();
    };
    const Position& at = first_cell[a];
    if (pools(Pass::last, a))
      first_output[a] = {output(at.base), output(at.least), output(at.most)};
  });

  const auto shares = generate<Reach(depth).count()>([&](int d) {
    return generate<Reach(height).count()>([&](int h) {
      return generate<Reach(width).count()>([&](int w) {
        const Place output = moved(first_output, d, h, w);
        return load(output, is_inside(Pass::last, output, block.sources));
      });
    });
  });

  const auto sums = generate<Shape::cells>([&](int i) {
    const Place cell = Shape::place(first_cell, i);
    Index index = 0;
    for_axes<depth, width>([&](int a) { index += cell[a].value() * block.axes.label_pitch(a); });

    Array<Value, lanes> sum{};
    for_each_tap_on<depth>(block, first_output, cell[depth].offset, [&](int d, int tap_d) {
      for_each_tap_on<height>(block, first_output, cell[height].offset, [&](int h, int tap_h) {
        for_each_tap_on<width>(block, first_output, cell[width].offset, [&](int w, int tap_w) {
          const int tap = tap_d * tap_pitch(depth) + tap_h * tap_pitch(height) + tap_w;
          shares[d][h][w].add_to(sum, labels == Label::tap ? tap : index);
        });
      });
    });
    return sum;
  });

  unrolled<Shape::cells>([&](int i) {
    const Place cell = Shape::place(first_cell, i);
    block.store_gradient(cell, is_inside(Pass::last, cell, block.targets),
                         [&](int lane) { return sums[i][lane]; });
  });
}

template <bool walks>
__global__ void __launch_bounds__(most_threads, least_blocks)
    gather_gradient(const __grid_constant__ Call call,
                    const __grid_constant__ GivenGeometry given) {
  const Block block(Axes(given), call);
  const auto gather = [&](auto load) {
    block.for_each_tile(Pass::last, block.targets,
                        [&](const Place& first) { gather_tile(block, first, load); });
  };

  block.fetch();
  if constexpr (walks) {
    const Collected collected(block);
    block.for_each_tile(Pass::early, collected.box,
                        [&](const Place& first) { walk(block, collected, first); });
    __syncthreads();
    gather([&](const Place& place, bool present) {
      return share_of(collected.sums.load(place, present),
                      row_taps > 1 ? collected.winners.load(place, present) : Pack<u8>{});
    });
  } else {
    gather([&](const Place& output, bool present) {
      const auto dy = block.source.load(output, present);
      if (kind == Kind::max) return share_of(dy, block.winners.load(output, present));
      const Value scale = block.axes.scale<Value>(block.call, output);
      return share_of(dy, Pack<Winner>{}, present || !counts_cells ? scale : 0);
    });
  }
  block.flush();
}
