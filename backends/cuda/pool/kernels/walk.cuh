#pragma once

// The early pass of the design "walk": the gradient of a maximum along its outermost axis, at a
// cost that does not grow with the window.
//
// Take that axis to be the height. The outputs of one column that pick the same row pick the same
// cell in it. And without dilation the winning row never moves up, so those outputs are neighbours.
// A thread walks down the column and collects them in a running sum.

#include "block.cuh"

inline constexpr int walked_axis = is_early[depth] ? depth : is_early[height] ? height : width;

/// For each row of dx and column of dy, a sum of gradients and the tap in that row that gets it.
struct Collected {
  Box box;
  SharedView<Value> sums;
  SharedView<u8> winners;

  explicit Collected(const Block& block)
      : box(block.middle_box()), sums(shared_view<Value>(block.axes, middle_buffer, box)) {
    const Index cells = sums.pitch[outer] * block.axes[outer].is.box;
    winners = shared_view<u8>(block.axes, middle_buffer, box, cells * sizeof(Value));
  }
};

inline constexpr u32 row_taps = tap_pitch(walked_axis);

/// `tap / row_taps`. Taps are small, so this needs no wide multiplication.
inline u32 rows_in(u32 tap) {
  return row_taps == 1 ? tap : tap * (((1 << 22) - 1) / row_taps + 1) >> 22;
}

/// Fills the tile that starts at `first`.
template <int walked = walked_axis>
void walk(const Block& block, const Collected& collected, const Place& first) {
  constexpr int length = tile[walked];
  constexpr Taps window = taps[walked];
  const Axis axis = block.axes[walked];
  const Index begin = first[walked].base;
  const Index end = min(begin + length, axis.inputs());
  const auto at = [&](Index base, int offset) {
    Place place = first;
    place[walked].base = base;
    place[walked].offset = offset;
    return place;
  };
  unrolled<length>([&](int i) {
    const Place cell = at(begin, i);
    collected.sums.store(cell, Pack<Value>{}, cell[walked].within(axis.inputs()));
  });

  constexpr Index touching = (length + window.kernel - 2) / window.stride + 1;
  constexpr Index all = fixed ? fixed_geometry.axes[walked].output.value : touching;
  constexpr int most_windows = touching < all ? touching : all;
  constexpr int batches = (most_windows - 1) / (stages_sources ? 11 : 32) + 1;
  constexpr int batch = (most_windows + batches - 1) / batches;
  const Span windows = axis.covering({begin, end});
  Array<Total, lanes> sum{};
  Array<u32, lanes> last{};
#pragma unroll(batches > 2 ? 1 : 2)
  for (int done = 0; done < most_windows; done += batch) {
    // Loading ahead keeps the loads from waiting for the stores.
    const Index output = windows.begin + done;
    const auto exists = [&](int i) { return output + i < windows.end; };
    const auto dy =
        generate<batch>([&](int i) { return block.source.load(at(output, i), exists(i)); });
    const auto winners =
        generate<batch>([&](int i) { return block.winners.load(at(output, i), exists(i)); });

    unrolled<batch * lanes>([&](int item) {
      const int i = item / lanes;
      const int lane = item % lanes;
      const u32 tap = winners[i].bits(lane);
      const u32 rows_down = rows_in(tap);
      // Counted from the tile's first row.
      const u32 row = (output + i) * window.stride - axis.is.before - begin + rows_down;
      const Value share = widen(dy[i][lane]);
      sum[lane] = (row == last[lane] ? sum[lane] : 0) + share;
      last[lane] = row;
      // The last sum to be stored in a cell is its total.
      const bool ours = exists(i) & (row < u32(end - begin));
      const auto cell_in = [&](const auto& view) {
        return view[first] + view.lane_offset(lane) +
               row * u32(view.pitch[walked] * view.cell_bytes);
      };
      write_if(ours, cell_in(collected.sums), Value(sum[lane]));
      const u32 rest = tap - rows_down * row_taps;
      if (row_taps > 1) store_if<1>(ours, cell_in(collected.winners), &rest);
    });
  }
}
