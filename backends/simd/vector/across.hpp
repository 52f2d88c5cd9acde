// Passes for long windows, in which each lane has a window of its own. A part of kernel_family.hpp.

/// Slides `N` vectors of windows down the axis; this is van Herk's method for any windows that
/// never move back. A window is a suffix of one block of cells, which scratch holds, and a prefix
/// of the next, which grows in registers. Nothing is subtracted, and the order of cells is kept.
template <class Op, class T, std::size_t N>
HWY_INLINE void slide_vectors(const Pass& pass, Ahead& ahead, int64_t from, int64_t to,
                              const Loop& step) {
  using Partials = std::array<typename Op::Partial, N>;
  auto* suffixes = static_cast<Partials*>(pass.scratch);
  Partials running TARN_UNSET;
  clear<Op>(running);
  int64_t block_end = 0;
  int64_t prefix_end = 0;
  const auto cell = [&](int64_t source, std::size_t i) HWY_ATTR {
    // Cells are too far apart for the processor to see that their neighbours come next.
    if (i == 0)
      fetch_ahead<unroll>(static_cast<const Stored<T>*>(pass.from.values.data),
                          from + source * pass.from_pitch, 256 / sizeof(Stored<T>));
    return tap<Op, T>(pass.from,
                      from + source * pass.from_pitch + static_cast<int64_t>(i) * step.from,
                      static_cast<std::uint32_t>(source * pass.weight));
  };

  for (const Segment& segment : pass.segments) {
    const Segment windows = segment;
    Place place{to + windows.target * pass.to_pitch, step.to, pass.divisor * windows.divisor};
    int64_t first = windows.source;
    for (int64_t left = windows.targets; left > 0;
         --left, first += windows.advance, place.at += pass.to_pitch) {
      const int64_t end = first + windows.taps;
      if (HWY_UNLIKELY(first >= block_end)) {
        clear<Op>(running);
        for (int64_t source = end - 1; source >= first; --source) {
          HWY_UNROLL(4)
          for (std::size_t i = 0; i < N; ++i)
            suffixes[end - 1 - source][i] = running[i] = Op::merge(cell(source, i), running[i]);
        }
        clear<Op>(running);
        block_end = prefix_end = end;
      }
      for (; prefix_end < end; ++prefix_end) {
        HWY_UNROLL(4)
        for (std::size_t i = 0; i < N; ++i) running[i] = Op::merge(running[i], cell(prefix_end, i));
      }
      Partials result TARN_UNSET;
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < N; ++i)
        result[i] = Op::merge(suffixes[block_end - 1 - first][i], running[i]);
      place.origin = static_cast<std::uint32_t>(first * pass.weight);
      Op::finish(result, pass.to, place);
      ahead.tick();
    }
  }
}

/// Takes `N` vectors from one run if `Along`, or else from as many lines.
template <class Op, class T, int64_t N, bool Along>
HWY_NOINLINE void slide_lines(const Pass& shared) {
  const Pass pass = shared;
  Ahead ahead(*pass.ahead);
  constexpr int64_t width = Along ? N * lanes : lanes;
  constexpr int64_t height = Along ? 1 : N;
  for (int64_t next_line = 0; next_line < pass.lines.count; next_line += height) {
    const int64_t line = std::min(next_line, pass.lines.count - height);
    for (int64_t next = 0; next < pass.run; next += width) {
      const int64_t at = std::min(next, pass.run - width);
      slide_vectors<Op, T, N>(pass, ahead, line * pass.lines.from + at, line * pass.lines.to + at,
                              Along ? Loop{0, lanes, lanes} : pass.lines);
    }
  }
}

template <template <class> class Op, class T>
void slide(Pass pass) {
  // Empty windows lie only at the ends.
  std::span<const Segment>& segments = pass.segments;
  Pass empty = pass;
  for (const Segment& segment : segments) {
    empty.segments = {&segment, 1};
    if (segment.taps == 0) fold<Op, T>(empty);
  }
  while (!segments.empty() && segments.front().taps == 0) segments = segments.subspan(1);
  while (!segments.empty() && segments.back().taps == 0)
    segments = segments.first(segments.size() - 1);

  if (pass.run >= unroll * lanes) return slide_lines<Op<Floats>, T, unroll, true>(pass);
  if (pass.lines.count >= unroll) return slide_lines<Op<Floats>, T, unroll, false>(pass);
  slide_lines<Op<Floats>, T, 1, true>(pass);
}

/// The processor fetches a few distant streams best, and by itself. But winners need their order.
template <class Op>
constexpr bool keeps_order = std::is_same_v<Op, ArgMax<Floats>>;
template <class Op>
constexpr int64_t streams = HWY_TARGET == HWY_AVX2 && !keeps_order<Op> ? 4 : 2;

/// Merges `Count` taps, `gap` apart, of each vector of a run into `partials`.
template <class Op, class T, int64_t Count>
HWY_INLINE void stream_taps(const Pass& pass, int64_t from, int64_t first, int64_t gap,
                            typename Op::Partial* partials) {
  // Two streams of a maximum wait for their own loads, so the processor cannot run ahead.
  constexpr bool fetches = streams<Op> == 2 && !std::is_same_v<Op, Sum<Floats>>;
  const int64_t last = pass.run - lanes;
  const auto cell = [&](int64_t t, int64_t channel) HWY_ATTR {
    const int64_t at = from + t * pass.dilation * pass.from_pitch + channel;
    if (fetches) fetch_ahead<1>(static_cast<const Stored<T>*>(pass.from.values.data), at);
    return tap<Op, T>(pass.from, at, static_cast<std::uint32_t>(t * pass.weight));
  };
  const auto merge_at = [&](int64_t channel) HWY_ATTR {
    auto merged = cell(first, channel);
    HWY_UNROLL(4)
    for (int64_t i = 1; i < Count; ++i) merged = Op::merge(merged, cell(first + i * gap, channel));
    *partials = Op::merge(*partials, merged);
    ++partials;
  };
  for (int64_t channel = 0; channel < last; channel += lanes) merge_at(channel);
  merge_at(last);
}

/// The run is at least a vector.
template <class Op, class T>
HWY_INLINE void stream_window(const Pass& pass, const Segment& segment, int64_t from, int64_t to) {
  // A long sum takes a few rounds at a time in f32.
  constexpr bool is_long = std::is_same_v<Op, LongSum<Floats>>;
  using Short = std::conditional_t<is_long, Sum<Floats>, Op>;
  constexpr int64_t rounds_at_once = 12;
  const int64_t vectors = ceil_div(pass.run, lanes);
  const std::span totals(static_cast<typename Op::Partial*>(pass.scratch), vectors);
  auto* partials =
      reinterpret_cast<typename Short::Partial*>(totals.data() + (is_long ? vectors : 0));
  for (int64_t i = 0; i < vectors; ++i) {
    totals[i] = Op::empty();
    partials[i] = Short::empty();
  }
  const auto settle = [&]() HWY_ATTR {
    if constexpr (is_long) {
      for (int64_t i = 0; i < vectors; ++i) {
        totals[i] = Op::merge(totals[i], widen(Floats(), partials[i]));
        partials[i] = Short::empty();
      }
    }
  };

  const int64_t rounds = segment.taps / streams<Op>;
  for (int64_t round = 0; round < rounds; ++round) {
    stream_taps<Short, T, streams<Op>>(pass, from, keeps_order<Op> ? streams<Op> * round : round,
                                       keeps_order<Op> ? 1 : rounds, partials);
    if (round % rounds_at_once == rounds_at_once - 1) settle();
  }
  for (int64_t rest = streams<Op> * rounds; rest < segment.taps; ++rest)
    stream_taps<Short, T, 1>(pass, from, rest, 0, partials);
  settle();
  for (int64_t i = 0; i < vectors; ++i) {
    Op::template finish<1>(
        {totals[i]}, pass.to,
        {to + std::min(i * lanes, pass.run - lanes), lanes, pass.divisor * segment.divisor});
  }
}

template <class Op, class T>
HWY_NOINLINE void stream(const Pass& shared) {
  const Pass pass = shared;
  for (int64_t line = 0; line < pass.lines.count; ++line) {
    for (const Segment& segment : pass.segments) {
      for (int64_t i = 0; i < segment.targets; ++i) {
        stream_window<Op, T>(
            pass, segment,
            line * pass.lines.from + (segment.source + i * segment.advance) * pass.from_pitch,
            line * pass.lines.to + (segment.target + i * pass.period) * pass.to_pitch);
      }
    }
  }
}
