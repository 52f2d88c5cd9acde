#pragma once

// The design "loop": any window, in loops over the cells that it really covers. A team of threads
// shares a large window, and several blocks a huge one. The order of merges is always the same.

#include "partial.cuh"

/// For parts whose cells interleave, so that only the labels tell which winner came first.
template <class U>
Array<U, units> merge_unordered(const Array<U, units>& a, const Array<U, units>& b) {
  Array<U, units> merged = merge(a, b);
  if constexpr (is_same<U, PlacedPeak>) {
    unrolled<units>([&](int i) {
      const Tap other = merge(b[i], a[i]).tap;
      const Tap first = paired ? __vminu2(merged[i].tap, other) : min(merged[i].tap, other);
      const Tap last = paired ? __vmaxu2(merged[i].tap, other) : max(merged[i].tap, other);
      // Only a NaN beats itself, and only if the last one wins.
      merged[i].tap =
          last_nan_wins ? pick_winner(merged[i].value, merged[i].value, first, last) : first;
    });
  }
  return merged;
}

/// `nothing()` ties with -inf, so a window of nothing greater must be given its first cell.
template <class U>
Array<U, units> settled(Array<U, units> partial, Index first_real) {
  if constexpr (is_same<U, PlacedPeak>) {
    const U least = nothing()[0];
    unrolled<units>([&](int i) {
      U& unit = partial[i];
      unit.tap = pick_winner(least.value, unit.value, in_all_lanes(first_real), unit.tap);
    });
  }
  return partial;
}

/// The taps of one window along one axis that lie in some cells.
struct Line {
  Index first_tap;
  Index count;

  Line() = default;
  Line(const Axis& axis, const Position& output, Span cells)
      : first_tap(axis.taps_before(output, cells.begin)), count(axis.taps_within(output, cells)) {}
};

/// Merges the cells of a window that fall to one `member` of its team.
inline Partial merge_share(const Block& block, const Place& output, Index member) {
  const Axes& axes = block.axes;
  Place first = output;
  Coordinates count{1, 1, 1, 1, 1};
  Coordinates team = count;
  Coordinates label_step{};
  Index first_label = 0;
  for_axes<width, depth>([&](int a) {
    const Axis axis = axes[a];
    const bool is_split = a == axes.geometry.split_axis;
    const Line line(
        axis, output[a],
        is_split ? Span{block.sources.begin[a], block.sources.end[a]} : Span{0, axis.inputs()});
    const Index own = take_digit(member, axis.is.team);
    const Index tap = line.first_tap + own;
    first[a].base = axis.start(output[a].value()) + tap * axis.dilation();
    count[a] = line.count - own;
    team[a] = axis.is.team.value;
    first_label += axis.label(output[a].value(), tap) * axes.label_pitch(a);
    label_step[a] = (labels == Label::index ? axis.dilation() : 1) * axes.label_pitch(a);
  });

  const Axis row = axes[width];
  const bool whole_bins = fixed && row.adaptive() && axes.geometry.split_axis != width;
  const Index surely_present = whole_bins ? divide_up(row.inputs(), row.is.output) : 0;

  Partial total = nothing();
  const auto merge_batch = [&](Index d, Index h, Index w) {
    const auto cells = generate<loop_batch>([&](int i) {
      Place place = first;
      place[depth].base += d * axes[depth].dilation();
      place[height].base += h * axes[height].dilation();
      place[width].base += w * axes[width].dilation();
      place[width].offset = i * team[width] * axes[width].dilation();
      const Index tap = w + i * team[width];
      const bool is_short_row = row.is.kernel <= loop_batch * team[width];
      const bool present =
          (is_short_row && tap + team[width] <= surely_present) || tap < count[width];
      if (fixed && i * team[width] >= row.is.kernel) return padding();
      return block.source.load(place, present, padding());
    });
    Partial batch = partial_of(cells[0]);
    unrolled<loop_batch - 1>([&](int i) {
      const Index step = (i + 1) * team[width];
      if (step >= axes[width].is.kernel) return;
      Partial next = partial_of(cells[i + 1]);
      shift_taps(next, step * label_step[width]);
      batch = merge(batch, next);
    });
    shift_taps(batch, first_label + d * label_step[depth] + h * label_step[height] +
                          w * label_step[width]);
    total = merge(total, batch);
  };
#pragma unroll 1
  for (Index d = 0; d < count[depth]; d += team[depth]) {
#pragma unroll 1
    for (Index h = 0; h < count[height]; h += team[height]) {
#pragma unroll 1
      for (Index w = 0; w < row.is.kernel && w < count[width]; w += loop_batch * team[width])
        merge_batch(d, h, w);
    }
  }
  return total;
}

/// What the thread `distance` further on holds. All threads of the block must call it.
inline Partial from_colleague(const Block& block, const Partial& own, int distance) {
  static_assert(sizeof(StoredPartial) == middle_bytes);
  if (distance < 32 && (distance & (distance - 1)) == 0) {
    constexpr int words = sizeof(Partial) / 4;
    const auto sent = bit_cast<Array<u32, words>>(own);
    return bit_cast<Partial>(
        generate<words>([&](int i) { return __shfl_down_sync(~0u, sent[i], distance); }));
  }
  const SharedAddress mine =
      in_shared(block.axes.geometry.offset[middle_buffer] + threadIdx.x * sizeof(Partial));
  __syncthreads();
  write_if(true, mine, own);
  __syncthreads();
  return read_if(threadIdx.x + distance < blockDim.x,
                 SharedAddress(mine + distance * sizeof(Partial)), own);
}

inline void finish(const Block& block, const Place& output, const Partial& total) {
  Index first_real = 0;
  bool empty = false;
  for_axes<depth, width>([&](int a) {
    const Axis axis = block.axes[a];
    const Line line(axis, output[a], {0, axis.inputs()});
    empty |= line.count <= 0;
    first_real += axis.label(output[a].value(), line.first_tap) * block.axes.label_pitch(a);
  });
  store_output(block, output, true, settled(total, empty ? -1 : first_real),
               [](Index label) { return label; });
}

__global__ void __launch_bounds__(most_threads, least_blocks)
    loop_over_windows(const __grid_constant__ Call call,
                      const __grid_constant__ GivenGeometry given) {
  const Block block(Axes(given), call);
  const Axes& axes = block.axes;
  const bool in_parts = axes.geometry.split_axis != outer && call.parts > 1;
  const bool finishing = in_parts && call.finishing;
  if (!finishing) block.fetch();

  // Threads run through the channels first, then the members of a team, then the windows.
  const Divisor& channels = axes[channel].is.tiles;
  const Divisor& team = axes.geometry.team;
  const int tiles = block.tile_count(Pass::last);
#pragma unroll 1
  for (int first = 0; first < tiles * team.value; first += axes.threads()) {
    Index rest = first + threadIdx.x;
    const Index lane = take_digit(rest, channels);
    const Index member = take_digit(rest, team);
    const Index number = rest * channels.value + lane;
    Place output;
    const bool exists = block.locate_tile(Pass::last, block.targets, number, output);
    auto* parts =
        static_cast<StoredPartial*>(call.partials) + i64{block.box} * call.parts * tiles + number;

    Partial total = nothing();
    if (exists && finishing) {
#pragma unroll 4
      for (int part = member; part < call.parts; part += team.value) {
        total = merge_unordered(total, StoredPartial(parts[i64{part} * tiles]).array);
      }
    } else if (exists) {
      total = merge_share(block, output, member);
    }
    for (int half = team.value / 2; half > 0; half /= 2) {
      total = merge_unordered(total, from_colleague(block, total, half * channels.value));
    }

    if (!exists || member != 0) continue;
    if (in_parts && !finishing) {
      parts[i64{block.part} * tiles] = {total};
    } else {
      finish(block, output, total);
    }
  }
  block.flush();
}
