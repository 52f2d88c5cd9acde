#pragma once

// The designs "tile" and "separable": windows of a constant shape, unrolled in registers.
// At stride 1 the gradient of an average is such a sum too, so these also run backward.

#include "partial.cuh"

/// Merges `count` cells, `step` apart. Long sums go in parts, which keeps their error small.
template <int count, int step = 1, class Cells>
auto merge_all(const Cells& cell, int first) {
  if constexpr (count > most_unrolled_taps) {
    constexpr int part = count > 1024 ? 32 : 16;
    constexpr int odd_ones = (count - 1) % part + 1;
    auto total = merge_all<odd_ones, step>(cell, first);
#pragma unroll 1
    for (int i = odd_ones; i < count; i += part)
      total = merge(total, merge_all<part, step>(cell, first + i * step));
    return total;
  } else if constexpr (count > 16) {
    const auto half = merge_all<count / 2, step>(cell, first);
    return merge(half, merge_all<count - count / 2, step>(cell, first + count / 2 * step));
  } else {
    auto total = cell(first);
    unrolled<count - 1>([&](int i) { total = merge(total, cell(first + (i + 1) * step)); });
    return total;
  }
}

/// Van Herk's method. Each window of a run is a suffix of the first one plus a prefix of the cells
/// after it: about three merges for any kernel size, in order, and nothing is subtracted.
template <int kernel, int stride, int run, int count, class Cells>
auto merge_shared(const Cells& cell) {
  Array<decltype(cell(0)), count> results;
  unrolled<(count + run - 1) / run>([&](int which) {
    const int start = which * run;
    auto suffix = merge_all<kernel - (run - 1) * stride>(cell, (start + run - 1) * stride);
    unrolled<run>([&](int back) {
      const int i = start + run - 1 - back;
      if (back > 0) suffix = merge(merge_all<stride>(cell, i * stride), suffix);
      if (i < count) results[i] = suffix;
    });
    decltype(suffix) prefix;
    unrolled<run - 1>([&](int step) {
      const int i = start + 1 + step;
      if (i >= count) return;
      const auto next = merge_all<stride>(cell, (i - 1) * stride + kernel);
      prefix = step == 0 ? next : merge(prefix, next);
      results[i] = merge(results[i], prefix);
    });
  });
  return results;
}

/// The results of `count` neighbouring windows. Their cells are read once and held, unless there
/// are too many, and then only one run needs each.
template <Pass pass, int axis, int count, class Read>
auto merge_windows(const Read& read) {
  constexpr Taps window = taps_of(pass, axis);
  if constexpr (window.kernel > most_unrolled_taps) {
    return merge_shared<window.kernel, window.stride, window.run, count>(read);
  } else {
    // A single window has no use for the cells between its taps.
    constexpr int step = count == 1 ? window.dilation : 1;
    constexpr int length = ((count - 1) * window.stride + window.span() - 1) / step + 1;
    const auto cells = generate<length>([&](int i) { return read(i * step); });
    const auto held = [&](int i) { return cells.items[i]; };
    if constexpr (window.run > 1) {
      return merge_shared<window.kernel, window.stride, window.run, count>(held);
    } else {
      return generate<count>([&](int i) {
        return merge_all<window.kernel, window.dilation / step>(held, i * window.stride);
      });
    }
  }
}

/// The results of a tile's windows along one axis, from `fetch(0)` onwards.
template <Pass pass, int axis, class Fetch>
auto slide(const Block& block, const Place& first, const Fetch& fetch) {
  constexpr Taps window = taps_of(pass, axis);
  constexpr int count = tile_of(pass, axis);
  if constexpr (window.kernel == 1) {
    return generate<count>([&](int i) { return fetch(i * window.stride); });
  } else {
    // While merging, taps count from the tile's first cell.
    auto results = merge_windows<pass, axis, count>([&](int i) {
      auto cell = fetch(i);
      if constexpr (labels != Label::none) {
        // Padding ties with -inf, so it stands for the first real cell that follows it.
        const Index to_real = block.axes[axis].taps_in(first[axis].shortfall(i));
        shift_taps(cell, (i / window.dilation + to_real) * tap_pitch(axis));
      }
      return cell;
    });
    if constexpr (labels != Label::none) {
      unrolled<count>([&](int i) {
        shift_taps(results[i], -(i * window.stride / window.dilation) * tap_pitch(axis));
      });
    }
    return results;
  }
}

/// Pools along the axes of one pass, for each cell of `box`.
template <Pass pass, class Load, class Store>
void slide_over(const Block& block, const Box& box, Load load, Store store) {
  using Shape = Tile<pass>;
  block.for_each_tile(pass, box, [&](const Place& first_target) {
    Place first_source = first_target;
    for_axes<depth, width>([&](int a) {
      const Index before = block.axes[a].is.before;
      const auto start = [&](Index target) {
        return backward ? target + before - taps[a].span() + 1 : target * taps[a].stride - before;
      };
      const Position& at = first_target[a];
      if (pools(pass, a)) first_source[a] = {start(at.base), start(at.least), start(at.most)};
    });

    const auto results = slide<pass, depth>(block, first_source, [&](int d) {
      return slide<pass, height>(block, first_source, [&](int h) {
        return slide<pass, width>(block, first_source, [&](int w) {
          const Place place = moved(first_source, d, h, w);
          return load(place, is_inside(pass, place, block.sources));
        });
      });
    });

    unrolled<Shape::cells>([&](int cell) {
      const Place place = Shape::place(first_target, cell);
      store(place, is_inside(pass, place, block.targets),
            results[place[depth].offset][place[height].offset][place[width].offset]);
    });
  });
}

template <class U = Unit>
Partial load_source(const Block& block, const Place& place, bool present) {
  Array<U, units> partial = partial_of(block.source.load(place, present, padding()));
  if constexpr (backward && counts_cells && is_same<U, Sum>) {
    const Value scale = present ? block.axes.scale<Value>(block.call, place) : 0;
    unrolled<lanes>([&](int lane) { partial[lane].value *= scale; });
  }
  return partial;
}

template <class U>
void store_target(const Block& block, const Place& place, bool present, Array<U, units> partial) {
  if constexpr (backward && is_same<U, Sum>) {
    const Value scale = counts_cells ? 1 : block.call.scale;
    block.store_gradient(place, present, [&](int lane) { return partial[lane].value * scale; });
  } else {
    store_output(block, place, present, partial, [&](u32 tap) -> Index {
      if (labels == Label::tap) return tap;
      Index index = 0;
      for_axes<depth, width>([&](int a) {
        index += block.axes[a].label(place[a].value(), tap / tap_pitch(a) % taps[a].kernel) *
                 block.axes.label_pitch(a);
      });
      return index;
    });
  }
}

template <bool two_passes>
__global__ void __launch_bounds__(most_threads, least_blocks)
    slide_windows(const __grid_constant__ Call call, const __grid_constant__ GivenGeometry given) {
  static_assert(sizeof(Partial) == middle_bytes);
  static_assert(!two_passes || labels == Label::none || is_early[width], "ties need rows first");
  const Block block(Axes(given), call);
  const auto load = [&](const Place& place, bool present) {
    return load_source(block, place, present);
  };
  const auto store = [&](const Place& place, bool present, const Partial& partial) {
    store_target(block, place, present, partial);
  };

  block.fetch();
  if constexpr (two_passes) {
    const Box box = block.middle_box();
    const auto middle = shared_view<u8>(block.axes, middle_buffer, box);
    const auto store_middle = [&](const Place& place, bool present, const Partial& partial) {
      write_if(present, middle[place], partial);
    };
    const auto load_middle = [&](const Place& place, bool present) {
      // A row of padding has the first real column as its winner.
      const Index first_real = block.axes[width].taps_before(place[width], 0);
      Partial absent = nothing();
      shift_taps(absent, first_real);
      return read_if(present, middle[place], absent);
    };
    slide_over<Pass::early>(block, box, load, store_middle);
    __syncthreads();
    slide_over<Pass::last>(block, block.targets, load_middle, store);
  } else {
    slide_over<Pass::last>(block, block.targets, load, store);
  }
  block.flush();
}
