// Kernels that move cells and merge none. A part of kernels.cpp.

template <class From, class To>
HWY_INLINE void transpose_cells(const From* from, To* to, Loop rows, Loop columns) {
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t column = 0; column < columns.count; ++column) {
      store(OneFloat(), load(OneFloat(), from + row * rows.from + column),
            to + column * columns.to + row);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Four cells of every fourth row. Loads place them, which spares shuffles across 128-bit blocks.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_quads(D d, const T* from, int64_t pitch) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return load(d, from);
  } else {
    const hn::Half<D> half;
    const T* upper = from + static_cast<int64_t>(hn::Lanes(half)) * pitch;
    return hn::Combine(d, load_quads(half, upper, pitch), load_quads(half, from, pitch));
  }
}

/// Four columns of as many rows as there are lanes.
template <class D, class T>
HWY_INLINE std::array<hn::Vec<D>, 4> load_columns(D d, const T* from, int64_t pitch) {
  const hn::Repartition<double, D> pairs;
  const auto row0 = load_quads(d, from, pitch);
  const auto row1 = load_quads(d, from + pitch, pitch);
  const auto row2 = load_quads(d, from + 2 * pitch, pitch);
  const auto row3 = load_quads(d, from + 3 * pitch, pitch);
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
  if constexpr (height < 4) {
    transpose_cells(from, to, rows, columns);
  } else {
    if (rows.count < height || columns.count < 4)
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
      for (int64_t left = columns.count / 4; left > 0;
           --left, source += 4, target += 4 * columns.to)
        move_columns();
      if (columns.count % 4 == 0) continue;
      source -= 4 - columns.count % 4;
      target -= (4 - columns.count % 4) * columns.to;
      move_columns();
    }
  }
}

/// One side is always in scratch, and so has 32 bits.
void transpose(Array from, Array to, Loop rows, Loop columns, Lookahead& ahead) {
  const auto move = [&]<class From, class To>(From, To) {
    transpose_with(Floats(), static_cast<const From*>(from.data), static_cast<To*>(to.data), rows,
                   columns, ahead);
  };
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

template <class D, class From, class To>
HWY_INLINE void blend_vector(D d, const From* from, To* to, float factor) {
  const auto values = load(d, from);
  store(d, factor == 0 ? values : hn::MulAdd(hn::Set(d, factor), load(d, to), values), to);
}

template <class From, class To>
HWY_NOINLINE void blend_cells(const From* from, To* to, int64_t count, float factor) {
  int64_t at = 0;
  for (; at + lanes <= count; at += lanes) blend_vector(Floats(), from + at, to + at, factor);
  for (; at < count; ++at) blend_vector(OneFloat(), from + at, to + at, factor);
}

void blend(Array from, Array to, int64_t count, float factor) {
  visit_floats(to.dtype, [&]<class To>(To) {
    const auto blend_from = [&]<class From>(From) {
      blend_cells(static_cast<const From*>(from.data), static_cast<To*>(to.data), count, factor);
    };
    from.dtype == DType::f64 ? blend_from(double{}) : visit_floats(from.dtype, blend_from);
  });
}
