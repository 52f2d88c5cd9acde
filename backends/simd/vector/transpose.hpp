// Transposes tiles. A part of moves.cpp.

template <class From, class To>
HWY_INLINE void transpose_cells(const From* from, To* to, Loop rows, Loop columns) {
  const hn::CappedTag<std::conditional_t<std::is_same_v<From, double>, double, float>, 1> one;
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t column = 0; column < columns.count; ++column) {
      store(one, load(one, from + row * rows.from + column), to + column * columns.to + row);
    }
  }
}

/// The lanes in 128 bits.
template <class D>
constexpr int64_t block_lanes = 16 / sizeof(hn::TFromD<D>);

#if HWY_TARGET != HWY_SCALAR
/// A block of every second or fourth row. Loads place them, which spares shuffles across blocks.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* from, int64_t pitch) {
  if constexpr (hn::MaxLanes(D()) == block_lanes<D>) {
    return load(d, from);
  } else {
    const hn::Half<D> half;
    const T* upper = from + static_cast<int64_t>(hn::Lanes(half)) * pitch;
    return hn::Combine(d, load_blocks(half, upper, pitch), load_blocks(half, from, pitch));
  }
}

/// Two columns of as many rows as there are lanes.
template <class D>
HWY_INLINE std::array<hn::Vec<D>, 2> load_columns(D d, const double* from, int64_t pitch) {
  const auto even = load_blocks(d, from, pitch);
  const auto odd = load_blocks(d, from + pitch, pitch);
  return {hn::InterleaveLower(d, even, odd), hn::InterleaveUpper(d, even, odd)};
}

/// Four columns of as many rows as there are lanes.
template <class D, class T>
HWY_INLINE std::array<hn::Vec<D>, 4> load_columns(D d, const T* from, int64_t pitch) {
  const hn::Repartition<double, D> pairs;
  const auto row0 = load_blocks(d, from, pitch);
  const auto row1 = load_blocks(d, from + pitch, pitch);
  const auto row2 = load_blocks(d, from + 2 * pitch, pitch);
  const auto row3 = load_blocks(d, from + 3 * pitch, pitch);
  const auto left01 = hn::BitCast(pairs, hn::InterleaveLower(d, row0, row1));
  const auto left23 = hn::BitCast(pairs, hn::InterleaveLower(d, row2, row3));
  const auto right01 = hn::BitCast(pairs, hn::InterleaveUpper(d, row0, row1));
  const auto right23 = hn::BitCast(pairs, hn::InterleaveUpper(d, row2, row3));
  return {hn::BitCast(d, hn::InterleaveLower(pairs, left01, left23)),
          hn::BitCast(d, hn::InterleaveUpper(pairs, left01, left23)),
          hn::BitCast(d, hn::InterleaveLower(pairs, right01, right23)),
          hn::BitCast(d, hn::InterleaveUpper(pairs, right01, right23))};
}
#endif

template <class D, class From, class To>
HWY_NOINLINE void transpose_with(D d, const From* from, To* to, Loop rows, Loop columns,
                                 Lookahead& shared) {
  constexpr int64_t height = hn::MaxLanes(D());
  constexpr int64_t width = block_lanes<D>;
  if constexpr (height < width) {
    transpose_cells(from, to, rows, columns);
  } else {
    if (rows.count < height || columns.count < width)
      return transpose_with(hn::Half<D>(), from, to, rows, columns, shared);
    Ahead ahead(shared);
    for (int64_t next_row = 0; next_row < rows.count; next_row += height) {
      const int64_t row = std::min(next_row, rows.count - height);
      const From* source = from + row * rows.from;
      To* target = to + row;
      const auto move_columns = [&]() HWY_ATTR {
        ahead.tick();
        store_each(d, load_columns(d, source, rows.from), target, columns.to);
      };
      for (int64_t left = columns.count / width; left > 0;
           --left, source += width, target += width * columns.to)
        move_columns();
      if (columns.count % width == 0) continue;
      source -= width - columns.count % width;
      target -= (width - columns.count % width) * columns.to;
      move_columns();
    }
  }
}

/// One side is always in scratch, and so has 32 bits unless both have f64.
void transpose(Array from, Array to, Loop rows, Loop columns, Lookahead& ahead) {
  const auto move = [&]<class From, class To>(From, To) {
    transpose_with(Floats(), static_cast<const From*>(from.data), static_cast<To*>(to.data), rows,
                   columns, ahead);
  };
  if (from.dtype == DType::f64)
    return transpose_with(Wide(), static_cast<const double*>(from.data),
                          static_cast<double*>(to.data), rows, columns, ahead);
  if (from.dtype == DType::f16) return move(Float16{}, float{});
  if (from.dtype == DType::bf16) return move(BFloat16{}, float{});
  switch (to.dtype) {
    case DType::f16: return move(float{}, Float16{});
    case DType::bf16: return move(float{}, BFloat16{});
    case DType::u8: return move(float{}, std::uint8_t{});
    case DType::i64: return move(float{}, std::uint64_t{});
    default: return move(float{}, float{});
  }
}
