// Passes in which the lanes lie along the pooled axis. A part of kernel_family.hpp.

/// Few enough cells to sum in f32, and to be read a second time from the nearest cache.
constexpr int64_t block_cells = 64 * lanes;

/// One stream of memory, with little to do, must be asked for so many cells early.
constexpr int64_t far_ahead = 4096;

template <class T>
HWY_INLINE Real load_one(const T* from) {
  return hn::GetLane(load(OneLane(), from));
}

template <class Op, class T>
HWY_INLINE Vector merge_four(const T* cells) {
  const auto vector = [&](int64_t i) HWY_ATTR { return load(Floats(), cells + i * lanes); };
  return Op::merge(Op::merge(vector(0), vector(1)), Op::merge(vector(2), vector(3)));
}

/// Merges `count` cells, at least a vector of them, into one vector, in no particular order.
template <class Op, class T>
HWY_INLINE Vector merge_cells(const T* cells, int64_t count) {
  const int64_t whole = (count - 1) / lanes * lanes;
  Vector all = Op::empty();
  int64_t at = 0;
  for (; at + 4 * lanes <= whole; at += 4 * lanes) {
    fetch_ahead<4>(cells, at, far_ahead);
    all = Op::merge(all, merge_four<Op>(cells + at));
  }
  fetch_ahead<4>(cells, at, far_ahead);
  for (; at < whole; at += lanes) all = Op::merge(all, load(Floats(), cells + at));
  // The last vector overlaps those before it, and only its new cells count.
  const auto repeated = hn::FirstN(Floats(), static_cast<std::size_t>(whole + lanes - count));
  return Op::merge(all,
                   hn::IfThenElse(repeated, Op::empty(), load(Floats(), cells + count - lanes)));
}

/// The cells of the next block. The last one takes any remainder that is less than a vector.
HWY_INLINE int64_t next_block(int64_t left) {
  return left < block_cells + lanes ? left : block_cells;
}

template <class T>
HWY_INLINE Real block_sum(const T* cells, int64_t count) {
  return hn::GetLane(hn::SumOfLanes(Floats(), merge_cells<Sum<Floats>>(cells, count)));
}

constexpr int64_t quarter_step = 4 * lanes;

/// Zen 3 fetches four distant streams faster than one, and best by itself. A quarter is a whole
/// number of steps.
template <class T>
HWY_NOINLINE double sum_in_quarters(const T* cells, int64_t quarter) {
  double sum = 0;
  for (int64_t block = 0; block < quarter; block += block_cells / 4) {
    Vector sums = hn::Zero(Floats());
    const int64_t end = std::min(block + block_cells / 4, quarter);
    for (int64_t at = block; at < end; at += quarter_step) {
      HWY_UNROLL(4)
      for (int64_t i = 0; i < 4; ++i)
        sums = hn::Add(sums, merge_four<Sum<Floats>>(cells + i * quarter + at));
    }
    sum += hn::GetLane(hn::SumOfLanes(Floats(), sums));
  }
  return sum;
}

template <class T>
HWY_INLINE Real sum_of(const T* cells, int64_t count) {
  if (count >= lanes && count <= block_cells) return block_sum(cells, count);
  double sum = 0;
  int64_t at = 0;
  if (HWY_TARGET == HWY_AVX2 && count > 8 * block_cells) {
    at = (count - lanes) / (4 * quarter_step) * (4 * quarter_step);
    sum = sum_in_quarters(cells, at / 4);
  }
  for (int64_t size = 0; at < count; at += size) {
    size = count < lanes ? 1 : next_block(count - at);
    sum += count < lanes ? load_one(cells + at) : block_sum(cells + at, size);
  }
  return static_cast<Real>(sum);
}

/// A maximum, and a place at or before the first cell that has it.
struct Peak {
  Real value = least_winner;
  int64_t from = 0;

  HWY_INLINE void offer(Real later, int64_t at) {
    if ((takes_minima ? value <= later : value >= later) || std::isnan(value)) return;
    *this = {later, at};
  }
};

template <class T>
HWY_INLINE Peak peak_of(const T* cells, int64_t count) {
  Peak peak;
  if (count < lanes) {
    for (int64_t i = 0; i < count; ++i) peak.offer(load_one(cells + i), i);
    return peak;
  }
  for (int64_t at = 0, size = 0; at < count; at += size) {
    size = next_block(count - at);
    const Vector maxima = merge_cells<Max<Floats>>(cells + at, size);
    peak.offer(hn::AllFalse(Floats(), hn::IsNaN(maxima))
                   ? hn::GetLane(takes_minima ? hn::MinOfLanes(Floats(), maxima)
                                              : hn::MaxOfLanes(Floats(), maxima))
                   : std::numeric_limits<Real>::quiet_NaN(),
               at);
  }
  return peak;
}

/// Finding the winner afterwards, within one block, is cheaper than carrying positions along.
template <class T>
HWY_INLINE int64_t winner_of(const T* cells, int64_t count, Peak peak) {
  if (count < lanes) return peak.from;
  for (int64_t next = peak.from; next < count; next += lanes) {
    const int64_t at = std::min(next, count - lanes);
    const auto wins = stays(load(Floats(), cells + at), hn::Set(Floats(), peak.value));
    if (!hn::AllFalse(Floats(), wins)) return at + hn::FindFirstTrue(Floats(), wins);
  }
  return peak.from;
}

/// Calls `visit(cells, taps, divisor, to)` for each window of each line.
template <class T, class Visitor>
HWY_NOINLINE void each_span(const Pass& pass, Visitor visit) {
  const Loop lines = pass.lines;
  for (const Segment& segment : pass.segments) {
    const int64_t taps = segment.taps;
    const auto divisor = static_cast<Real>(pass.divisor * segment.divisor);
    for (int64_t i = 0; i < segment.targets; ++i) {
      const T* cells =
          static_cast<const T*>(pass.from.values.data) + segment.source + i * segment.advance;
      const int64_t to = (segment.target + i) * pass.to_pitch;
      // The same call twice: in the first, the compiler can drop the loop over blocks.
      if (taps >= lanes && taps <= block_cells) {
        for (int64_t line = 0; line < lines.count; ++line)
          visit(cells + line * lines.from, taps, divisor, to + line * lines.to);
      } else {
        for (int64_t line = 0; line < lines.count; ++line)
          visit(cells + line * lines.from, taps, divisor, to + line * lines.to);
      }
    }
  }
}

template <class T>
void reduce(Merge merge, const Pass& pass) {
  const Cells target = pass.to;
  if (!takes_minima && (merge == Merge::sum || merge == Merge::long_sum)) {
    return each_span<T>(pass, [=](const T* cells, int64_t taps, Real divisor,
                                  int64_t to) HWY_ATTR __attribute__((always_inline)) {
      const auto sum = hn::Set(OneLane(), sum_of(cells, taps));
      store_values(OneLane(), std::array{hn::Div(sum, hn::Set(OneLane(), divisor))}, target.values,
                   to);
    });
  }
  const std::uint32_t weight = pass.weight;
  each_span<T>(pass, [=](const T* cells, int64_t taps, Real /*divisor*/,
                         int64_t to) HWY_ATTR __attribute__((always_inline)) {
    const Peak peak = peak_of(cells, taps);
    store_values(OneLane(), std::array{hn::Set(OneLane(), peak.value)}, target.values, to);
    if (merge != Merge::argmax) return;
    const auto position = static_cast<std::uint32_t>(winner_of(cells, taps, peak) * weight);
    const auto word = hn::Set(hn::RebindToUnsigned<OneLane>(), position);
    store_positions(OneLane(), std::array{hn::BitCast(OneLane(), word)}, target.winners, to);
  });
}

template <class T>
HWY_INLINE void fill(T* to, int64_t count, Real value) {
  if (count < lanes) {
    for (int64_t i = 0; i < count; ++i) store(OneLane(), hn::Set(OneLane(), value), to + i);
    return;
  }
  const Vector values = hn::Set(Floats(), value);
  for (int64_t at = 0; at < count - lanes; at += lanes) store(Floats(), values, to + at);
  store(Floats(), values, to + count - lanes);
}

template <class T>
HWY_NOINLINE void spread(const Pass& shared) {
  const Pass pass = shared;
  visit_floats(pass.to.values.dtype, [&]<class To>(To) HWY_ATTR {
    for (int64_t line = 0; line < pass.lines.count; ++line) {
      const T* from = static_cast<const T*>(pass.from.values.data) + line * pass.lines.from;
      To* to = static_cast<To*>(pass.to.values.data) + line * pass.lines.to;
      for (const Segment& segment : pass.segments) {
        Real sum = 0;
        for (int64_t t = 0; t < segment.taps; ++t) sum += load_one(from + segment.source + t);
        fill(to + segment.target, segment.targets, sum / static_cast<Real>(pass.divisor));
      }
    }
  });
}
