// Passes in which each lane has a window of its own. A part of kernels.cpp.
//
// A run that is no whole number of vectors ends with one that overlaps its neighbour, so nothing
// outside the run is touched. Each kernel copies its Pass, which its stores could otherwise alias.

/// Folds `N` vectors of windows, which lie `step.from` and `step.to` apart.
template <class Op, class T, std::size_t N>
HWY_INLINE void fold_vectors(const Pass& pass, int64_t taps, float divisor, int64_t from,
                             int64_t to, const Loop& step) {
  std::array<typename Op::Partial, N> partials;
  if (HWY_UNLIKELY(taps == 0)) {
    partials.fill(Op::empty());
  } else {
    const int64_t tap_step = pass.dilation * pass.from_pitch;
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < N; ++i)
      partials[i] = tap<Op, T>(pass.from, from + static_cast<int64_t>(i) * step.from, 0);
    int64_t first = 1;
    for (const Row& row : pass.rows) {
      for (int64_t t = first; t < taps; ++t) {
        const int64_t at = from + row.offset + t * tap_step;
        const auto position = static_cast<std::uint32_t>(row.position + t * pass.weight);
        HWY_UNROLL(4)
        for (std::size_t i = 0; i < N; ++i) {
          partials[i] =
              Op::merge(partials[i],
                        tap<Op, T>(pass.from, at + static_cast<int64_t>(i) * step.from, position));
        }
      }
      first = 0;
    }
  }
  Op::finish(partials, pass.to, {to, step.to, divisor});
}

template <class Op, class T>
HWY_INLINE void fold_segment(const Pass& pass, const Segment& segment, int64_t from, int64_t to) {
  const int64_t taps = pass.rows.empty() ? 0 : segment.taps;
  const float divisor = pass.divisor * segment.divisor;
  Loop targets{segment.targets, segment.advance * pass.from_pitch, pass.period * pass.to_pitch};
  int64_t run = pass.run;
  if (targets.from == run && targets.to == run) run *= std::exchange(targets.count, 1);

  if (run >= unroll * lanes) {
    for (int64_t i = 0; i < targets.count; ++i, from += targets.from, to += targets.to) {
      for (int64_t next = 0; next < run; next += unroll * lanes) {
        const int64_t at = std::min(next, run - unroll * lanes);
        fold_vectors<Op, T, unroll>(pass, taps, divisor, from + at, to + at, {0, lanes, lanes});
      }
    }
    return;
  }
  // A short run takes its vectors from several targets.
  for (int64_t next = 0; next < targets.count; next += targets.count < unroll ? 1 : unroll) {
    const int64_t i = targets.count < unroll ? next : std::min(next, targets.count - unroll);
    for (int64_t lane = 0; lane < run; lane += lanes) {
      const int64_t at = std::min(lane, run - lanes);
      const int64_t source = from + i * targets.from + at;
      const int64_t target = to + i * targets.to + at;
      if (targets.count < unroll) {
        fold_vectors<Op, T, 1>(pass, taps, divisor, source, target, targets);
      } else {
        fold_vectors<Op, T, unroll>(pass, taps, divisor, source, target, targets);
      }
    }
  }
}

template <class Op, class T>
HWY_NOINLINE void fold(const Pass& shared) {
  const Pass pass = shared;
  for (int64_t line = 0; line < pass.lines.count; ++line) {
    for (const Segment& segment : pass.segments) {
      fold_segment<Op, T>(pass, segment, line * pass.lines.from + segment.source * pass.from_pitch,
                          line * pass.lines.to + segment.target * pass.to_pitch);
    }
  }
}

/// Slides `N` vectors of windows down the axis; this is van Herk's method for any windows that
/// never move back. A window is a suffix of one block of cells, which scratch holds, and a prefix
/// of the next, which grows in registers. Nothing is subtracted, and the order of cells is kept.
template <class Op, class T, std::size_t N>
HWY_INLINE void slide_vectors(const Pass& pass, int64_t from, int64_t to, const Loop& step) {
  using Partials = std::array<typename Op::Partial, N>;
  auto* suffixes = static_cast<Partials*>(pass.scratch);
  Partials prefix;
  prefix.fill(Op::empty());
  int64_t block_end = 0;
  int64_t prefix_end = 0;
  const auto cell = [&](int64_t source, std::size_t i) HWY_ATTR {
    return tap<Op, T>(pass.from,
                      from + source * pass.from_pitch + static_cast<int64_t>(i) * step.from,
                      static_cast<std::uint32_t>(source * pass.weight));
  };

  for (const Segment& segment : pass.segments) {
    const Segment windows = segment;
    for (int64_t window = 0; window < windows.targets; ++window) {
      const int64_t first = windows.source + window * windows.advance;
      const int64_t end = first + windows.taps;
      Partials result;
      result.fill(Op::empty());
      if (first == end) {
        // An empty window leaves the blocks as they are.
      } else if (first >= block_end) {
        prefix = result;
        for (int64_t source = end - 1; source >= first; --source) {
          HWY_UNROLL(4)
          for (std::size_t i = 0; i < N; ++i)
            suffixes[end - 1 - source][i] = result[i] = Op::merge(cell(source, i), result[i]);
        }
        block_end = prefix_end = end;
      } else {
        for (; prefix_end < end; ++prefix_end) {
          HWY_UNROLL(4)
          for (std::size_t i = 0; i < N; ++i) prefix[i] = Op::merge(prefix[i], cell(prefix_end, i));
        }
        HWY_UNROLL(4)
        for (std::size_t i = 0; i < N; ++i)
          result[i] = Op::merge(suffixes[block_end - 1 - first][i], prefix[i]);
      }
      Op::finish(result, pass.to,
                 {to + (windows.target + window) * pass.to_pitch, step.to,
                  pass.divisor * windows.divisor, static_cast<std::uint32_t>(first * pass.weight)});
    }
  }
}

template <class Op, class T>
HWY_NOINLINE void slide(const Pass& shared) {
  const Pass pass = shared;
  // The vectors come from one run if it is long enough, or else from several lines, or they are
  // all the same.
  const bool long_run = pass.run >= unroll * lanes;
  const bool many_lines = !long_run && pass.lines.count >= unroll;
  const int64_t width = long_run ? unroll * lanes : lanes;
  const int64_t height = many_lines ? unroll : 1;
  const Loop step = long_run ? Loop{0, lanes, lanes} : many_lines ? pass.lines : Loop{};
  for (int64_t next_line = 0; next_line < pass.lines.count; next_line += height) {
    const int64_t line = std::min(next_line, pass.lines.count - height);
    for (int64_t next = 0; next < pass.run; next += width) {
      const int64_t at = std::min(next, pass.run - width);
      slide_vectors<Op, T, unroll>(pass, line * pass.lines.from + at, line * pass.lines.to + at,
                                   step);
    }
  }
}

template <class Op, class T>
HWY_INLINE void stream_window(const Pass& pass, const Segment& segment, int64_t from, int64_t to) {
  // Few enough for the processor's prefetcher to follow them all.
  constexpr int64_t taps_at_once = 8;
  auto* partials = static_cast<typename Op::Partial*>(pass.scratch);
  const int64_t vectors = ceil_div(pass.run, lanes);
  const int64_t tap_step = pass.dilation * pass.from_pitch;
  const int64_t taps = segment.taps;
  for (int64_t i = 0; i < vectors; ++i) partials[i] = Op::empty();
  for (int64_t first = 0; first < taps; first += taps_at_once) {
    const int64_t end = std::min(taps, first + taps_at_once);
    for (int64_t i = 0; i < vectors; ++i) {
      const int64_t at = from + std::min(i * lanes, pass.run - lanes);
      auto partial = partials[i];
      for (int64_t t = first; t < end; ++t) {
        partial = Op::merge(partial, tap<Op, T>(pass.from, at + t * tap_step,
                                                static_cast<std::uint32_t>(t * pass.weight)));
      }
      partials[i] = partial;
    }
  }
  for (int64_t i = 0; i < vectors; ++i) {
    Op::finish(std::array{partials[i]}, pass.to,
               {to + std::min(i * lanes, pass.run - lanes), 0, pass.divisor * segment.divisor});
  }
}

/// Calls `visit(segment, from, to)` for each window of each line.
template <class Visitor>
HWY_INLINE void each_window(const Pass& pass, Visitor visit) {
  for (int64_t line = 0; line < pass.lines.count; ++line) {
    for (const Segment& segment : pass.segments) {
      for (int64_t i = 0; i < segment.targets; ++i) {
        visit(segment,
              line * pass.lines.from + (segment.source + i * segment.advance) * pass.from_pitch,
              line * pass.lines.to + (segment.target + i * pass.period) * pass.to_pitch);
      }
    }
  }
}

template <class Op, class T>
HWY_NOINLINE void stream(const Pass& shared) {
  const Pass pass = shared;
  each_window(pass, [&](const Segment& segment, int64_t from, int64_t to)
                        HWY_ATTR { stream_window<Op, T>(pass, segment, from, to); });
}
