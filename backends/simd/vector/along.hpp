// Passes in which the lanes lie along the pooled axis. A part of kernels.cpp.

/// Few enough cells to sum in f32, and to be read a second time from the nearest cache.
constexpr int64_t block_cells = 16 * unroll * lanes;

template <class T>
HWY_INLINE float load_one(const T* from) {
  return hn::GetLane(load(OneFloat(), from));
}

/// Merges `count` cells, at least a vector of them, into one vector, in no particular order.
template <class Op, class T>
HWY_INLINE Vector merge_cells(const T* cells, int64_t count) {
  // The last vector overlaps those before it, and only its new cells count.
  const int64_t whole = (count - 1) / lanes * lanes;
  const auto repeated = hn::FirstN(Floats(), static_cast<std::size_t>(whole + lanes - count));
  Vector all = hn::IfThenElse(repeated, Op::empty(), load(Floats(), cells + count - lanes));
  int64_t at = 0;
  for (; at + unroll * lanes <= whole; at += unroll * lanes) {
    const T* next = cells + at;
    all = Op::merge(all, Op::merge(Op::merge(load(Floats(), next), load(Floats(), next + lanes)),
                                   Op::merge(load(Floats(), next + 2 * lanes),
                                             load(Floats(), next + 3 * lanes))));
  }
  for (; at < whole; at += lanes) all = Op::merge(all, load(Floats(), cells + at));
  return all;
}

/// The cells of the next block. The last one takes any remainder that is less than a vector.
HWY_INLINE int64_t next_block(int64_t left) {
  return left < block_cells + lanes ? left : block_cells;
}

template <class T>
HWY_INLINE double sum_of(const T* cells, int64_t count) {
  double sum = 0;
  if (count < lanes) {
    for (int64_t i = 0; i < count; ++i) sum += load_one(cells + i);
    return sum;
  }
  for (int64_t at = 0, size = 0; at < count; at += size) {
    size = next_block(count - at);
    sum += hn::GetLane(hn::SumOfLanes(Floats(), merge_cells<Sum>(cells + at, size)));
  }
  return sum;
}

/// A maximum, and a place at or before the first cell that has it.
struct Peak {
  float value = lowest;
  int64_t from = 0;

  HWY_INLINE void offer(float later, int64_t at) {
    if (!(value >= later || std::isnan(value))) *this = {later, at};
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
    const Vector maxima = merge_cells<Max>(cells + at, size);
    peak.offer(hn::AllFalse(Floats(), hn::IsNaN(maxima))
                   ? hn::GetLane(hn::MaxOfLanes(Floats(), maxima))
                   : std::numeric_limits<float>::quiet_NaN(),
               at);
  }
  return peak;
}

/// Finding the winner afterwards, within one block, is cheaper than carrying positions along.
template <class T>
HWY_INLINE int64_t winner_of(const T* cells, int64_t count, Peak peak) {
  if (count < lanes) return peak.from;
  for (int64_t next = peak.from;; next += lanes) {
    const int64_t at = std::min(next, count - lanes);
    const auto wins = stays(load(Floats(), cells + at), hn::Set(Floats(), peak.value));
    if (!hn::AllFalse(Floats(), wins)) return at + hn::FindFirstTrue(Floats(), wins);
  }
}

template <class T>
HWY_NOINLINE void reduce(Merge merge, const Pass& shared) {
  const Pass pass = shared;
  const OneFloat one;
  const auto* cells = static_cast<const T*>(pass.from.values.data);
  if (merge == Merge::sum || merge == Merge::long_sum) {
    return each_window(pass, [&](const Segment& segment, int64_t from, int64_t to) HWY_ATTR {
      const double mean = sum_of(cells + from, segment.taps) / (pass.divisor * segment.divisor);
      store_values(one, std::array{hn::Set(one, static_cast<float>(mean))}, pass.to.values, to);
    });
  }
  each_window(pass, [&](const Segment& segment, int64_t from, int64_t to) HWY_ATTR {
    const Peak peak = peak_of(cells + from, segment.taps);
    store_values(one, std::array{hn::Set(one, peak.value)}, pass.to.values, to);
    if (merge != Merge::argmax) return;
    const int64_t position = winner_of(cells + from, segment.taps, peak) * pass.weight;
    const auto word =
        hn::Set(hn::RebindToUnsigned<OneFloat>(), static_cast<std::uint32_t>(position));
    store_positions(one, std::array{hn::BitCast(one, word)}, pass.to.winners, to);
  });
}

template <class T>
HWY_INLINE void fill(T* to, int64_t count, float value) {
  if (count < lanes) {
    for (int64_t i = 0; i < count; ++i) store(OneFloat(), hn::Set(OneFloat(), value), to + i);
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
        float sum = 0;
        for (int64_t t = 0; t < segment.taps; ++t) sum += load_one(from + segment.source + t);
        fill(to + segment.target, segment.targets, sum / pass.divisor);
      }
    }
  });
}
