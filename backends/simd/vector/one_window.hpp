// A stencil's kernel for one window of many channels. A part of kernel_family.hpp.

using Taps = std::span<const Stencil::Tap>;

/// The window of one cell of the targets.
struct Window {
  /// Where its plane starts in the sources, and where its channels start in the targets.
  int64_t plane;
  int64_t target;
  float divisor;
  std::uint32_t origin;
  Taps rows;
  Taps columns;
  /// Null unless its rows are summed apart.
  Real* earlier_rows;
  bool bypasses_cache;
};

/// Merges one tap into `N` vectors of channels. Asking for memory between the loads is faster than
/// asking for it all at once.
template <class Op, class T, bool Fetches, std::size_t N>
HWY_INLINE void merge_tap(std::array<typename Op::Partial, N>& totals, const Cells& from,
                          int64_t first, std::uint32_t position) {
  // Or GCC would take the loads out of both forms, and run out of registers for them.
  if (Fetches) asm("" : "+r"(first));
  HWY_UNROLL(24)
  for (std::size_t i = 0; i < N; ++i) {
    const int64_t at = first + static_cast<int64_t>(i) * lanes;
    if (Fetches && i * lanes * sizeof(Stored<T>) % 64 == 0)
      fetch_ahead<1>(static_cast<const Stored<T>*>(from.values.data), at);
    totals[i] = Op::merge(totals[i], tap<Op, T>(from, at, position));
  }
}

/// Adds the sums of a row to those of the rows before it. After the last, they are the totals.
template <std::size_t N>
HWY_INLINE void carry(std::array<Vector, N>& sums, Real* earlier, bool is_first, bool is_last) {
  HWY_UNROLL(24)
  for (std::size_t i = 0; i < N; ++i) {
    if (!is_first) sums[i] = hn::Add(sums[i], load(Floats(), earlier + i * lanes));
    store(Floats(), sums[i], earlier + i * lanes);
    if (!is_last) sums[i] = hn::Zero(Floats());
  }
}

/// Gives the exact quotients wherever the type can hold them. Some processors take several times as
/// long to divide as to correct a product.
template <std::size_t N>
HWY_INLINE void divide(std::array<Vector, N>& sums, Real divisor) {
  const Vector inverse = hn::Set(Floats(), 1 / divisor);
  if (is_power_of_two(divisor)) {
    HWY_UNROLL(24)
    for (Vector& sum : sums) sum = hn::Mul(sum, inverse);
    return;
  }
  HWY_UNROLL(24)
  for (Vector& sum : sums) {
    const Vector rough = hn::Mul(sum, inverse);
    const Vector rest = hn::NegMulAdd(rough, hn::Set(Floats(), divisor), sum);
    sum = hn::IfThenElse(hn::Eq(rest, rest), hn::MulAdd(rest, inverse, rough), rough);
  }
}

template <class Op, class T, std::size_t N>
HWY_INLINE void finish_channels(std::array<typename Op::Partial, N>& totals, const Cells& to,
                                const Window& window, int64_t target) {
  constexpr bool has_sums = std::is_same_v<Op, Sum<Floats>>;
  if constexpr (has_sums && !is_won<T>) divide(totals, window.divisor);
  if constexpr (std::is_same_v<typename Op::Partial, Vector> && std::is_same_v<Stored<T>, Real>) {
    if (window.bypasses_cache) {
      // Or GCC would work out each address ahead of this branch, and spill them.
      asm volatile("" : "+r"(target));
      HWY_UNROLL(24)
      for (std::size_t i = 0; i < N; ++i)
        hn::Stream(totals[i], Floats(), static_cast<Real*>(to.values.data) + target + i * lanes);
      return;
    }
  }
  // Long runs are written faster without.
  if (N <= 8) fetch_ahead<N>(static_cast<const Stored<T>*>(to.values.data), target);
  if constexpr (has_sums)
    store_values(Floats(), totals, to.values, target, lanes);
  else
    Op::finish(totals, to, {target, lanes, 1, window.origin});
}

/// Pools `N` vectors of channels, from `channel` on.
template <class Op, class T, std::size_t N>
HWY_INLINE void pool_channels(const Cells& from, const Cells& to, Window window, int64_t channel) {
  constexpr bool is_sum = std::is_same_v<Op, Sum<Floats>> && !is_won<T>;
  std::array<typename Op::Partial, N> totals TARN_UNSET;
  clear<Op>(totals);
  for (const Stencil::Tap& row : window.rows) {
    const int64_t start = window.plane + channel + row.offset;
    if (is_sum && N >= 8 && window.columns.size() >= 4) {
      // With loads of its own for each column, the processor sees what to fetch by itself.
      HWY_UNROLL(8)
      for (const Stencil::Tap& column : window.columns)
        merge_tap<Op, T, false>(totals, from, start + column.offset, 0);
    } else {
      for (const Stencil::Tap& column : window.columns) {
        const int64_t first = start + column.offset;
        const std::uint32_t position = row.position + column.position;
        row.is_fresh&& column.is_fresh ? merge_tap<Op, T, true>(totals, from, first, position)
                                       : merge_tap<Op, T, false>(totals, from, first, position);
      }
    }
    if constexpr (is_sum) {
      if (window.earlier_rows != nullptr)
        carry(totals, window.earlier_rows, &row == window.rows.data(), &row == &window.rows.back());
    }
  }
  finish_channels<Op, T>(totals, to, window, window.target + channel);
}

/// Pools the channels of one window. Unless they are a whole number of vectors, the last one
/// overlaps its neighbour.
template <class Op, class T>
HWY_INLINE void pool_window(const Cells& from, const Cells& to, const Window& window,
                            int64_t channels) {
  int64_t at = 0;
  // Only AVX-512 has the registers for so many winners.
  if constexpr (HWY_TARGET == HWY_AVX3) {
    for (; at + 8 * lanes <= channels; at += 8 * lanes)
      pool_channels<Op, T, 8>(from, to, window, at);
  }
  for (; at + 4 * lanes <= channels; at += 4 * lanes) pool_channels<Op, T, 4>(from, to, window, at);
  for (; at + lanes < channels && channels >= 2 * lanes; at += 2 * lanes)
    pool_channels<Op, T, 2>(from, to, window, std::min(at, channels - 2 * lanes));
  for (; at < channels; at += lanes)
    pool_channels<Op, T, 1>(from, to, window, std::min(at, channels - lanes));
}
