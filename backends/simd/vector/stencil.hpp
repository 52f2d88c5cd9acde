// The walk over a stencil's tiles, and its kernel for many channels. A part of kernels.cpp.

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

/// Asks for the `N` vectors that lie some way after `at`, which may be outside the tensor. The
/// processor does not see by itself where a loop over taps will read next.
template <std::size_t N, class T>
HWY_INLINE void fetch_ahead(const T* cells, int64_t at) {
  constexpr int64_t lead = 1024;
  const std::uintptr_t first = std::bit_cast<std::uintptr_t>(cells) + (at + lead) * sizeof(T);
  HWY_UNROLL(8)
  for (std::size_t line = 0; line < N * lanes * sizeof(T); line += 64)
    __builtin_prefetch(std::bit_cast<const void*>(first + line));
}

/// The window of one cell of the targets.
struct Window {
  /// Where its plane starts in the sources, and where its channels start in the targets.
  int64_t plane;
  Place place;
  Taps rows;
  Taps columns;
  Stencil::Fresh fresh;
};

/// Pools `N` vectors of channels, from `channel` on.
template <class Op, class T, std::size_t N>
HWY_INLINE void pool_channels(const Cells& from, const Cells& to, Window window, int64_t channel) {
  using Partials = std::array<typename Op::Partial, N>;
  const auto merge_row = [&](const Stencil::Tap& row, Partials& partials) HWY_ATTR {
    const int64_t start = window.plane + row.offset;
    // The loads jump from column to column, but these go through the same cells in memory order.
    const int64_t fresh = row.is_fresh ? window.fresh.count : 0;
    for (int64_t i = 0; i < fresh; ++i)
      fetch_ahead<N>(static_cast<const Stored<T>*>(from.values.data),
                     start + window.fresh.offset + channel * fresh + i * N * lanes);
    for (const Stencil::Tap& column : window.columns) {
      HWY_UNROLL(8)
      for (std::size_t i = 0; i < N; ++i) {
        const int64_t at = start + column.offset + channel + static_cast<int64_t>(i) * lanes;
        partials[i] = Op::merge(partials[i], tap<Op, T>(from, at, row.position + column.position));
      }
    }
  };
  Partials totals TARN_UNSET;
  clear<Op>(totals);
  for (const Stencil::Tap& row : window.rows) {
    // A sum for each row keeps the chains of additions short.
    if constexpr (std::is_same_v<Op, Sum<Floats>> && !is_won<T>) {
      Partials sums TARN_UNSET;
      clear<Op>(sums);
      merge_row(row, sums);
      HWY_UNROLL(8)
      for (std::size_t i = 0; i < N; ++i) totals[i] = hn::Add(totals[i], sums[i]);
    } else {
      merge_row(row, totals);
    }
  }
  window.place.at += channel;
  fetch_ahead<N>(static_cast<const Stored<T>*>(to.values.data), window.place.at);
  Op::finish(totals, to, window.place);
}

/// For channels that fill a vector. Unless they are a whole number of those, the last one overlaps
/// its neighbour.
template <class Op, class T>
HWY_NOINLINE void pool_cells(const Stencil& stencil, Cells from, Cells to, Range tiles) {
  const int64_t channels = stencil.channels;
  const auto pool_row = [&](Stencil::Target row, int64_t source, int64_t target,
                            Range cells) HWY_ATTR __attribute__((always_inline)) {
    for (int64_t cell = cells.begin; cell < cells.end; ++cell) {
      const Stencil::Target& column = stencil.columns.targets[cell];
      const Window window{source,
                          {target + cell * channels, lanes, row.divisor * column.divisor,
                           0 - row.origin - column.origin},
                          stencil.rows.taps_of(row),
                          stencil.columns.taps_of(column),
                          column.fresh};
      int64_t at = 0;
      // Only AVX-512 has the registers for so many.
      if constexpr (lanes == 16) {
        for (; at + 8 * lanes <= channels; at += 8 * lanes)
          pool_channels<Op, T, 8>(from, to, window, at);
      }
      for (; at + 4 * lanes <= channels; at += 4 * lanes)
        pool_channels<Op, T, 4>(from, to, window, at);
      for (; at + lanes < channels && channels >= 2 * lanes; at += 2 * lanes)
        pool_channels<Op, T, 2>(from, to, window, std::min(at, channels - 2 * lanes));
      for (; at < channels; at += lanes)
        pool_channels<Op, T, 1>(from, to, window, std::min(at, channels - lanes));
    }
  };
  each_tile(stencil, std::ssize(stencil.columns.targets), tiles, pool_row);
}
