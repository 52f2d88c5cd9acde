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
  View<Value, true> sums;
  View<u8, true> winners;

  explicit Collected(const Block& block)
      : box(block.middle_box()), sums(shared_view<Value>(block.axes, middle_buffer, box)) {
    const Index cells = sums.pitch[outer] * block.axes[outer].is.box;
    winners = shared_view<u8>(block.axes, middle_buffer, box, cells * sizeof(Value));
  }
};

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
  constexpr int batches = (most_windows + 31) / 32;
  constexpr int batch = (most_windows + batches - 1) / batches;
  const Span windows = axis.covering({begin, end});
  Array<Value, lanes> sum{};
  Array<Index, lanes> last{};
#pragma unroll 1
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
      const Index row = (output + i) * window.stride - axis.is.before + tap / tap_pitch(walked);
      const Value share = widen(dy[i][lane]);
      sum[lane] = (row == last[lane] ? sum[lane] : 0) + share;
      last[lane] = row;
      // The last sum to be stored in a cell is its total.
      const bool ours = exists(i) & Unsigned(row - begin) < Unsigned(end - begin);
      const Index to_lane = lane * collected.sums.pitch[lane_axis];
      const auto total = bit_cast<Words<sizeof(Value)>>(sum[lane]);
      store_if<true, sizeof(Value)>(ours, collected.sums[at(row, 0)] + to_lane, total.items);
      const u32 rest = tap % tap_pitch(walked);
      if (tap_pitch(walked) > 1)
        store_if<true, 1>(ours, collected.winners[at(row, 0)] + to_lane, &rest);
    });
  }
}
