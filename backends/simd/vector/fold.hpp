// The pass that merges each window's taps in registers. A part of kernel_family.hpp.
//
// A run that is no whole number of vectors ends with one that overlaps its neighbour, so nothing
// outside the run is touched.

/// Windows that are alike but for where they start: `runs` of `run` adjacent targets.
struct Grid {
  Cells source;
  Cells target;
  int64_t from;
  int64_t to;
  Loop runs;
  int64_t run;
  int64_t taps;
  int64_t tap_step;
  std::uint32_t weight;
  double divisor;
};

/// Folds `N` vectors of windows, which lie `step.from` and `step.to` apart.
/// `Taps` is their taps if that is known, or else 0.
template <class Op, class T, int Taps, int64_t N>
HWY_INLINE void fold_vectors(const Grid& grid, Ahead& ahead, int64_t from, int64_t to,
                             const Loop& step) {
  std::array<typename Op::Partial, N> partials{};
  const auto merge_tap = [&](int64_t at, std::uint32_t position) HWY_ATTR {
    if constexpr (lanes_of<Op> > 1 && (Taps == 0 || spacing<T> == 2)) ahead.tick();
    HWY_UNROLL(4)
    for (int64_t i = 0; i < N; ++i)
      partials[i] = Op::merge(partials[i], tap<Op, T>(grid.source, at + i * step.from, position));
  };
  HWY_UNROLL(4)
  for (int64_t i = 0; i < N; ++i) partials[i] = tap<Op, T>(grid.source, from + i * step.from, 0);
  ahead.tick();
  ahead.tick();
  if constexpr (Taps > 0) {
    HWY_UNROLL(4)
    for (int t = 1; t < Taps; ++t) merge_tap(from + t * grid.tap_step, t * grid.weight);
  } else {
    for (int64_t t = 1; t < grid.taps; ++t)
      merge_tap(from + t * grid.tap_step, static_cast<std::uint32_t>(t * grid.weight));
  }
  if constexpr (spacing<T> == 2) {
    HWY_UNROLL(4)
    for (auto& partial : partials) partial = in_order(partial);
  }
  Op::finish(partials, grid.target, {to, step.to, grid.divisor});
}

/// Takes `N` vectors at a time from one run if `Along`, or else from as many runs.
template <class Op, class T, int Taps, int64_t N, bool Along>
HWY_NOINLINE void fold_grid(const Grid& shared, Lookahead& lookahead) {
  // A copy, which the stores cannot alias.
  const Grid grid = shared;
  Ahead ahead(lookahead);
  constexpr int64_t width = lanes_of<Op> * (Along ? N : 1);
  constexpr int64_t height = Along ? 1 : N;
  const Loop step = Along ? Loop{0, lanes_of<Op> * spacing<T>, lanes_of<Op>} : grid.runs;
  const int64_t last = grid.run - width;
  const int64_t last_run = grid.runs.count - height;
  for (int64_t i = 0;; i = std::min(i + height, last_run)) {
    const int64_t from = grid.from + i * grid.runs.from;
    const int64_t to = grid.to + i * grid.runs.to;
    for (int64_t at = 0;; at = std::min(at + width, last)) {
      fold_vectors<Op, T, Taps, N>(grid, ahead, from + at * spacing<T>, to + at, step);
      if (at == last) break;
    }
    if (i == last_run) break;
  }
}

/// Unrolls in the direction that repeats the least work.
template <class Op, class T, int Taps>
HWY_INLINE void fold_unrolled(const Grid& grid, Lookahead& ahead) {
  const int64_t runs = grid.runs.count;
  if constexpr (lanes_of<Op> == lanes) {
    const int64_t along = round_up(grid.run, unroll * lanes) * runs;
    const int64_t across = round_up(grid.run, lanes) * round_up(runs, unroll);
    if (grid.run >= unroll * lanes && (runs < unroll || 4 * along <= 5 * across))
      return fold_grid<Op, T, Taps, unroll, true>(grid, ahead);
  }
  if (runs >= unroll) return fold_grid<Op, T, Taps, unroll, false>(grid, ahead);
  fold_grid<Op, T, 0, 1, true>(grid, ahead);
}

template <class Op>
HWY_NOINLINE void fill_empty(const Grid& grid) {
  for (int64_t i = 0; i < grid.runs.count; ++i) {
    for (int64_t at = 0; at < grid.run; ++at)
      Op::template finish<1>({Op::empty()}, grid.target, {grid.to + i * grid.runs.to + at, 0, 1});
  }
}

template <class T>
constexpr bool is_unconverted =
    std::is_same_v<T, Real> || std::is_same_v<T, Ranked> || std::is_same_v<T, EveryOther<Real>>;

/// Loop overhead matters most for the shortest windows, so they get loops of their own.
template <class Op, class T>
HWY_INLINE void fold_taps(const Grid& grid, Lookahead& ahead) {
  if constexpr (lanes > 1 && in_f32 && is_unconverted<T> &&
                !std::is_same_v<Op, LongSum<typename Op::D>>) {
    const int64_t taps = grid.taps;
    if constexpr (std::is_same_v<Op, Sum<Floats>> && spacing<T> == 1) {
      if (taps == 1) return fold_unrolled<Op, T, 1>(grid, ahead);
    }
    if (taps == 2) return fold_unrolled<Op, T, 2>(grid, ahead);
    if constexpr (lanes_of<Op> > 1) {
      if (taps == 3) return fold_unrolled<Op, T, 3>(grid, ahead);
    }
  }
  fold_unrolled<Op, T, 0>(grid, ahead);
}

template <template <class> class Op, class T>
HWY_NOINLINE void fold(const Pass& pass) {
  constexpr bool can_halve =
      lanes > 1 && !std::is_same_v<T, Ranked> && !std::is_same_v<Op<Floats>, LongSum<Floats>>;
  for (const Segment& segment : pass.segments) {
    Grid grid{
        .source = pass.from,
        .target = pass.to,
        .from = segment.source * pass.from_pitch,
        .to = segment.target * pass.to_pitch,
        .runs = {segment.targets, segment.advance * pass.from_pitch, pass.period * pass.to_pitch},
        .run = pass.run,
        .taps = segment.taps,
        .tap_step = pass.dilation * pass.from_pitch,
        .weight = pass.weight,
        .divisor = pass.divisor * segment.divisor};
    // Windows that are one or two cells apart make one longer run.
    const bool halves =
        can_halve && grid.runs.from == 2 && grid.runs.to == 1 && grid.runs.count >= lanes;
    if (halves || (grid.runs.from == grid.run && grid.runs.to == grid.run))
      grid.run *= std::exchange(grid.runs.count, 1);
    Loop lines = pass.lines;
    if (grid.runs.count < unroll && grid.runs.count < lines.count) std::swap(grid.runs, lines);

    for (int64_t line = 0; line < lines.count;
         ++line, grid.from += lines.from, grid.to += lines.to) {
      if (grid.taps == 0) {
        fill_empty<Op<OneLane>>(grid);
      } else if (grid.run < lanes) {
        fold_taps<Op<OneLane>, T>(grid, *pass.ahead);
      } else if (!halves) {
        fold_taps<Op<Floats>, T>(grid, *pass.ahead);
      } else if constexpr (can_halve) {
        fold_taps<Op<Floats>, EveryOther<T>>(grid, *pass.ahead);
      }
    }
  }
}
