// The walk over a stencil's tiles, and over windows of many channels. A part of kernel_family.hpp.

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

/// Adds up these rows, from `first` on, into at least `N` vectors of sums.
template <std::size_t N>
HWY_NOINLINE void sum_down(void* from, int64_t first, Taps rows, std::span<Real> sums) {
  const int64_t count = std::ssize(sums);
  for (int64_t next = 0; next < count; next += N * lanes) {
    const int64_t at = std::min<int64_t>(next, count - N * lanes);
    std::array<Vector, N> totals TARN_UNSET;
    clear<Sum<Floats>>(totals);
    HWY_UNROLL(8)
    for (const Stencil::Tap& row : rows)
      merge_tap<Sum<Floats>, Real, false>(totals, {{from}}, first + at + row.offset, 0);
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < N; ++i) store(Floats(), totals[i], sums.data() + at + i * lanes);
  }
}

/// Sums the columns under a few windows at a time, and then pools those sums.
HWY_NOINLINE void sum_by_columns(void* from, void* to, Window first, Loop windows,
                                 int64_t channels) {
  alignas(64) std::array<Real, Stencil::column_bytes / sizeof(Real)> sums TARN_UNSET;
  static constexpr std::array<Stencil::Tap, 1> one_row{};
  const Group group = cheapest_group<Sum<Floats>>(channels);
  const int64_t width = std::ssize(first.columns) * channels;
  const int64_t at_once = (std::ssize(sums) - width) / std::max<int64_t>(windows.from, 1) + 1;
  int64_t source = first.plane + first.columns.front().offset;
  Window across{-first.columns.front().offset,
                first.target,
                first.divisor,
                0,
                one_row,
                first.columns,
                nullptr,
                first.bypasses_cache};
  for (int64_t left = windows.count, known = 0; left > 0; left -= at_once) {
    const int64_t count = std::min(left, at_once);
    const int64_t end = width + (count - 1) * windows.from;
    const auto sum = end - known >= 8 * lanes ? sum_down<8> : sum_down<1>;
    sum(from, source + known, first.rows, std::span(sums).first(end).subspan(known));
    group.pool(sums.data(), to, across, {count, windows.from, windows.to}, channels);
    // The next windows start with the last of these columns.
    known = std::max<int64_t>(width - windows.from, 0);
    if (left > count) std::copy_n(sums.data() + end - known, known, sums.data());
    source += count * windows.from;
    across.target += count * windows.to;
  }
}

/// For channels that fill a vector.
template <class Op, class T>
HWY_NOINLINE void pool_cells(const Stencil& stencil, Cells from, Cells to, Range tiles) {
  const int64_t channels = stencil.channels;
  Group group;
  if constexpr (std::is_same_v<T, Real> && !std::is_same_v<Op, ArgMax<Floats>>) {
    // Neighbours differ in the gradient of a strided window, which would take a call for each.
    if (!stencil.has_phases) group = cheapest_group<Op>(channels);
    if (std::is_same_v<Op, Sum<Floats>> && stencil.sums_columns_first) group = {sum_by_columns};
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
