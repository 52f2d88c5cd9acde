// The kernel of a stencil with few channels, whose lanes are neighbours. A part of
// kernel_family.hpp.

using Ints = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;

/// The sources of a chunk. They may run past their row, and so `NearEnd` past the tensor's `end`.
template <std::size_t N, bool NearEnd, class T>
HWY_INLINE std::array<Vector, N> load_run(const T* first, const T* end) {
  if constexpr (NearEnd) {
    std::array<T, N * lanes> rest{};
    std::copy_n(first, std::min(end - first, std::ssize(rest)), rest.begin());
    return load_run<N, false>(rest.data(), end);
  }
  std::array<Vector, N> run TARN_UNSET;
  HWY_UNROLL(2)
  for (std::size_t i = 0; i < N; ++i) run[i] = load(Floats(), first + i * lanes);
  return run;
}

#if HWY_TARGET == HWY_AVX3
template <class V>
HWY_INLINE V pick_from_two(V early, V late, hn::Vec<Ints> places) {
  if constexpr (in_f32)
    return V{_mm512_permutex2var_ps(early.raw, places.raw, late.raw)};
  else
    return V{_mm512_permutex2var_pd(early.raw, places.raw, late.raw)};
}
#endif

template <std::size_t N>
HWY_INLINE Vector pick(const std::array<Vector, N>& run, hn::Vec<Ints> places) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (N == 2) return pick_from_two(run[0], run[1], places);
#endif
  const auto within = hn::IndicesFromVec(Floats(), hn::And(places, hn::Set(Ints(), lanes - 1)));
  const Vector early = hn::TableLookupLanes(run[0], within);
  if constexpr (N == 1) return early;
  const auto is_late = hn::RebindMask(Floats(), hn::Gt(places, hn::Set(Ints(), lanes - 1)));
  return hn::IfThenElse(is_late, hn::TableLookupLanes(run[N - 1], within), early);
}

template <class D = Ints>
HWY_INLINE hn::Vec<Ints> table_vector(const std::int32_t* table, int64_t number) {
  const auto entries = hn::LoadU(hn::Rebind<std::int32_t, D>(), table + number * lanes);
  if constexpr (is_wide<D>)
    return hn::PromoteTo(D(), entries);
  else
    return entries;
}

HWY_INLINE Vector moved(Vector positions, hn::Vec<Ints> steps) {
  return hn::BitCast(Floats(), hn::Add(hn::BitCast(Ints(), positions), steps));
}

/// The whole source tensor.
template <class T, bool NearEnd>
struct Sources {
  const T* values;
  const std::uint8_t* winners;
  int64_t elements;

  template <std::size_t N>
  HWY_INLINE std::array<Vector, N> load_values(int64_t at) const {
    fetch_ahead<N>(values, at);
    return load_run<N, NearEnd>(values + at, values + elements);
  }
  template <std::size_t N>
  HWY_INLINE std::array<Vector, N> load_winners(int64_t at) const {
    fetch_ahead<1>(winners, at);
    return load_run<N, NearEnd>(winners + at, winners + elements);
  }
};

/// Without positions, the order of taps is free. So the rows are merged first, as whole vectors.
template <class Op, std::size_t N, class From>
HWY_INLINE Vector merge_chunk(const From& from, int64_t at, Taps rows, const std::int32_t* table,
                              int64_t taps) {
  std::array<Vector, N> run TARN_UNSET;
  clear<Op>(run);
  for (const Stencil::Tap& row : rows) {
    const auto next = from.template load_values<N>(at + row.offset);
    HWY_UNROLL(2)
    for (std::size_t i = 0; i < N; ++i) run[i] = Op::merge(run[i], next[i]);
  }
  const auto picked = [&](int64_t t) HWY_ATTR {
    const auto places = table_vector(table, 1 + 2 * t);
    if constexpr (std::is_same_v<Op, Max<Floats>>) return pick(run, places);
    return hn::IfThenZeroElse(hn::RebindMask(Floats(), hn::Lt(places, hn::Zero(Ints()))),
                              pick(run, places));
  };
  Vector total = picked(0);
  for (int64_t t = 1; t < taps; ++t) total = Op::merge(total, picked(t));
  return total;
}

/// Finds the winners of a chunk or, with Sum, adds up the gradients that its elements have won.
template <class Op, std::size_t N, class From>
HWY_INLINE typename Op::Partial merge_chunk_in_order(const From& from, int64_t at, Taps rows,
                                                     const std::int32_t* table, int64_t taps) {
  const auto places = [&](int64_t t) HWY_ATTR { return table_vector(table, 1 + 2 * t); };
  const auto positions = [&](int64_t t) HWY_ATTR {
    return hn::BitCast(Words(), table_vector(table, 2 + 2 * t));
  };
  typename Op::Partial total = Op::empty();
  for (const Stencil::Tap& row : rows) {
    const auto run = from.template load_values<N>(at + row.offset);
    if constexpr (std::is_same_v<Op, Sum<Floats>>) {
      auto winners = from.template load_winners<N>(at + row.offset);
      for (Vector& each : winners) each = moved(each, hn::Neg(hn::Set(Ints(), row.position)));
      for (int64_t t = 0; t < taps; ++t)
        total =
            hn::Add(total, where_won(pick(run, places(t)), pick(winners, places(t)), positions(t)));
    } else {
      // A row's own winner does not wait for those of the rows above.
      auto best = Op::lift(pick(run, places(0)), positions(0));
      for (int64_t t = 1; t < taps; ++t)
        best = Op::merge(best, Op::lift(pick(run, places(t)), positions(t)));
      best.positions = moved(best.positions, hn::Set(Ints(), row.position));
      total = Op::merge(total, best);
    }
  }
  return total;
}

/// Stores only the first `count` lanes.
template <class Op>
HWY_INLINE void finish_part(typename Op::Partial total, const Cells& to, Place place,
                            int64_t count) {
  std::array<std::uint64_t, lanes> values{};
  std::array<std::uint64_t, lanes> winners{};
  const Cells target = to + std::exchange(place.at, 0);
  Op::template finish<1>(
      {total}, {{values.data(), to.values.dtype}, {winners.data(), to.winners.dtype}}, place);
  std::memcpy(target.values.data, values.data(), count * size_of(to.values.dtype));
  if (to.winners.data != nullptr)
    std::memcpy(target.winners.data, winners.data(), count * size_of(to.winners.dtype));
}

/// A chunk stores a whole vector, and the next one overwrites the lanes that were not its own.
/// Tiles `NearEnd` of the sources or of a thread's targets touch nothing past those.
/// `Count` is the taps of a chunk if that is known, or else 0.
template <class Op, class T, std::size_t N, int64_t Count, bool NearEnd = false>
HWY_NOINLINE void pool_chunks(const Stencil& stencil, const Cells& from, const Cells& targets,
                              Range tiles) {
  // Copies, which the stores cannot alias.
  const Cells to = targets;
  const Stencil::Chunk* chunks = stencil.chunks.data();
  const Stencil::Tap* row_taps = stencil.rows.taps.data();
  const std::int32_t* tables = stencil.tables.data();
  const int64_t taps = Count > 0 ? Count : stencil.chunk_taps;
  const bool divisors_vary = stencil.divisors_vary;
  const Sources<Stored<T>, NearEnd> sources{static_cast<const Stored<T>*>(from.values.data),
                                            static_cast<const std::uint8_t*>(from.winners.data),
                                            stencil.planes * stencil.source_plane};
  const auto pool_row = [&](Stencil::Target row, int64_t source, int64_t target,
                            Range part) HWY_ATTR __attribute__((always_inline)) {
    const Taps rows(row_taps + row.first_tap, row.tap_count);
    for (const Stencil::Chunk* chunk = chunks + part.begin; chunk != chunks + part.end; ++chunk) {
      const std::int32_t* table = tables + chunk->table;
      Place place{target + chunk->target, 0, row.divisor, 0 - row.origin};
      typename Op::Partial total;
      if constexpr (is_won<T> || std::is_same_v<Op, ArgMax<Floats>>)
        total = merge_chunk_in_order<Op, N>(sources, source + chunk->source, rows, table, taps);
      else
        total = merge_chunk<Op, N>(sources, source + chunk->source, rows, table, taps);
      if constexpr (std::is_same_v<Op, ArgMax<Floats>>) {
        total.positions = moved(total.positions, table_vector(table, 0));
      } else if (std::is_same_v<Op, Sum<Floats>> && divisors_vary) {
        const Vector divisors = hn::ConvertTo(Floats(), table_vector(table, 0));
        total = hn::Div(total, hn::Mul(divisors, hn::Set(Floats(), row.divisor)));
        place.divisor = 1;
      }
      fetch_ahead<1>(static_cast<const Stored<T>*>(to.values.data), place.at);
      if constexpr (NearEnd)
        finish_part<Op>(total, to, place, chunk->count);
      else
        Op::template finish<1>({total}, to, place);
    }
  };
  each_tile(stencil, std::ssize(stencil.chunks), tiles, pool_row);
}

template <class Op, class T, std::size_t N>
void pool_chunks(const Stencil& stencil, const Cells& from, const Cells& to, Range tiles) {
  if constexpr (std::is_same_v<Stored<T>, float>) {
    if (stencil.chunk_taps == 1) return pool_chunks<Op, T, N, 1>(stencil, from, to, tiles);
    if (stencil.chunk_taps == 2) return pool_chunks<Op, T, N, 2>(stencil, from, to, tiles);
    if (stencil.chunk_taps == 3) return pool_chunks<Op, T, N, 3>(stencil, from, to, tiles);
  }
  pool_chunks<Op, T, N, 0>(stencil, from, to, tiles);
}
