// The walk over a stencil's tiles, and its kernel for many channels. A part of kernel_family.hpp.

using Taps = std::span<const Stencil::Tap>;

/// Calls `visit(row, source plane, target row, columns or chunks)` for each row of the tiles, in
/// order.
template <class Visit>
HWY_INLINE void each_tile(const Stencil& stencil, int64_t width, Range tiles, Visit visit) {
  const int64_t tile_width = stencil.tile_width;
  const int64_t in_row = ceil_div(width, tile_width);
  const int64_t source_plane = stencil.source_plane;
  const int64_t target_row = stencil.target_row;
  const std::span rows(stencil.rows.targets);
  const int64_t first_row = tiles.begin / in_row;
  const int64_t last_to = (tiles.end - 1) / in_row * target_row;
  const int64_t last_end = std::min(width, ((tiles.end - 1) % in_row + 1) * tile_width);
  auto row = rows.begin() + first_row % std::ssize(rows);
  int64_t from = first_row / std::ssize(rows) * source_plane;
  int64_t first = tiles.begin % in_row * tile_width;
  for (int64_t to = first_row * target_row; to <= last_to; to += target_row, first = 0) {
    visit(*row, from, to, Range{first, to == last_to ? last_end : width});
    if (++row != rows.end()) continue;
    row = rows.begin();
    from += source_plane;
  }
}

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

/// The most vectors that the registers hold as plain sums or maxima.
constexpr std::size_t widest_group = HWY_TARGET == HWY_AVX2 ? 12 : 24;

/// Memory is read fastest in long runs, with little to do in between. So plain merges have a loop
/// of their own for windows that are alike, which takes a group of channels at a time.
struct Group {
  void (*pool)(void* from, void* to, Window first, Loop windows, int64_t channels) = nullptr;
  /// About how many vectors a window then takes, with one for starting each group.
  int64_t cost = std::numeric_limits<int64_t>::max();
};

/// Unless the channels are a whole number of groups, the last one overlaps its neighbour.
template <class Op, std::size_t N>
HWY_NOINLINE void pool_groups(void* from, void* to, Window first, Loop windows, int64_t channels) {
  constexpr int64_t width = N * lanes;
  const int64_t last = channels - width;
  Window window = first;
  for (int64_t i = 0; i < windows.count;
       ++i, window.plane += windows.from, window.target += windows.to) {
    for (int64_t at = 0; at < channels; at += width)
      pool_channels<Op, Real, N>({{from}}, {{to, dtype_of<Real>()}}, window, std::min(at, last));
  }
}

template <class Op, int64_t N = widest_group>
Group cheapest_group(int64_t channels) {
  if constexpr (N == 0) {
    return {};
  } else {
    const Group own{pool_groups<Op, N>, ceil_div(channels, N * lanes) * (N + 1)};
    const Group narrower = cheapest_group<Op, N - (N > 8 ? 4 : N > 4 ? 2 : 1)>(channels);
    return channels >= N * lanes && own.cost <= narrower.cost ? own : narrower;
  }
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

/// For channels that fill a vector.
template <class Op, class T>
HWY_NOINLINE void pool_cells(const Stencil& stencil, Cells from, Cells to, Range tiles) {
  const int64_t channels = stencil.channels;
  Group group;
  if constexpr (std::is_same_v<T, Real> && !std::is_same_v<Op, ArgMax<Floats>>) {
    // Neighbours differ in the gradient of a strided window, which would take a call for each.
    if (!stencil.has_phases) group = cheapest_group<Op>(channels);
  }
  std::array<Real, widest_group * lanes> row_sums;
  Real* earlier_rows = stencil.sums_rows_apart ? row_sums.data() : nullptr;
  const bool bypasses_cache = stencil.outgrows_cache && channels % lanes == 0 &&
                              std::bit_cast<std::uintptr_t>(to.values.data) % sizeof(Vector) == 0;
  const Stencil::Target* columns = stencil.columns.targets.data();

  const auto pool_row = [&](Stencil::Target row, int64_t source, int64_t target,
                            Range cells) HWY_ATTR __attribute__((always_inline)) {
    const auto window_at = [&](int64_t cell) {
      return Window{source,
                    target + cell * channels,
                    row.divisor * columns[cell].divisor,
                    0 - row.origin - columns[cell].origin,
                    stencil.rows.taps_of(row),
                    stencil.columns.taps_of(columns[cell]),
                    earlier_rows,
                    bypasses_cache};
    };
    if (group.pool == nullptr) {
      for (int64_t cell = cells.begin; cell < cells.end; ++cell)
        pool_window<Op, T>(from, to, window_at(cell), channels);
      return;
    }
    for (int64_t cell = cells.begin, alike = 0; cell < cells.end; cell += alike) {
      alike = std::min<int64_t>(columns[cell].alike, cells.end - cell);
      group.pool(from.values.data, to.values.data, window_at(cell),
                 {alike, columns[cell].step, channels}, channels);
    }
  };
  each_tile(stencil, std::ssize(stencil.columns.targets), tiles, pool_row);
  if (bypasses_cache) hwy::FlushStream();
}
