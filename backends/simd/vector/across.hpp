// Passes for long windows, in which each lane has a window of its own. A part of kernels.cpp.

// On Arm, GCC cannot inline the implicit constructor of an array of vectors, so it needs braces.
// On x86 they would keep the array in memory.
#if HWY_ARCH_ARM
#define TARN_UNSET \
  {                \
  }
#else
#define TARN_UNSET
#endif

template <class Op, std::size_t N>
HWY_INLINE void clear(std::array<typename Op::Partial, N>& partials) {
  HWY_UNROLL(8)
  for (std::size_t i = 0; i < N; ++i) partials[i] = Op::empty();
}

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
      prefetch(
          static_cast<const Stored<T>*>(pass.from.values.data) + from + source * pass.from_pitch,
          256);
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

/// The run is at least `unroll` vectors.
template <class Op, class T>
HWY_INLINE void stream_window(const Pass& pass, const Segment& segment, int64_t from, int64_t to) {
  using Partials = std::array<typename Op::Partial, unroll>;
  constexpr int64_t width = unroll * lanes;
  auto* partials = static_cast<Partials*>(pass.scratch);
  const int64_t groups = ceil_div(pass.run, width);
  const int64_t tap_step = pass.dilation * pass.from_pitch;
  const int64_t taps = segment.taps;
  // The processor fetches several distant streams faster than one, but winners need their order.
  constexpr bool in_order = std::is_same_v<Op, ArgMax<Floats>>;
  const int64_t rounds = ceil_div(taps, taps_at_once);
  const int64_t lead = !in_order || pass.run * taps_at_once > 4096
                           ? 512
                           : taps_at_once * tap_step * int64_t{sizeof(Stored<T>)};
  for (int64_t group = 0; group < groups; ++group) clear<Op>(partials[group]);
  for (int64_t round = 0; round < rounds; ++round) {
    const int64_t first = in_order ? round * taps_at_once : round;
    const int64_t end = in_order ? std::min(taps, first + taps_at_once) : taps;
    for (int64_t group = 0; group < groups; ++group) {
      Partials running TARN_UNSET;
      clear<Op>(running);
      for (int64_t t = first; t < end; t += in_order ? 1 : rounds) {
        const int64_t at = from + std::min(group * width, pass.run - width) + t * tap_step;
        if (in_order) prefetch(static_cast<const Stored<T>*>(pass.from.values.data) + at, lead);
        HWY_UNROLL(4)
        for (int64_t i = 0; i < unroll; ++i)
          running[i] = Op::merge(
              running[i],
              tap<Op, T>(pass.from, at + i * lanes, static_cast<std::uint32_t>(t * pass.weight)));
      }
      HWY_UNROLL(4)
      for (int64_t i = 0; i < unroll; ++i)
        partials[group][i] = Op::merge(partials[group][i], running[i]);
    }
  }
  for (int64_t group = 0; group < groups; ++group) {
    Op::finish(
        partials[group], pass.to,
        {to + std::min(group * width, pass.run - width), lanes, pass.divisor * segment.divisor});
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
