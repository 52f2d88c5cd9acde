// Rows times a panel, with a tile of the sums in registers. A part of products/kernels.cpp.

constexpr int widest_panel = lanes == 16 ? 4 : 2;
/// More than 8 rows would need more pointers than there are registers.
constexpr int most_rows(int vectors) { return vectors == widest_panel ? 6 : 8; }

/// Moves through the next panel, by a line of the cache for each term, and then stays.
struct Prefetcher {
  std::uintptr_t address, end;
};

template <int Rows, int Vectors>
HWY_INLINE void multiply_tile(const Product& product, int64_t first, Prefetcher& next) {
  std::uintptr_t ahead = next.address;
  const std::uintptr_t step = ahead < next.end ? 64 : 0;
  const Floats d;
  const Lanes last(product.columns - (Vectors - 1) * lanes);
  Vector sums[Rows][Vectors];
  const float* rows[Rows];
  TARN_UNROLLED(r, Rows) {
    rows[r] = product.a + product.starts[first + r];
    TARN_UNROLLED(v, Vectors) sums[r][v] = hn::Zero(d);
  }
  const float* panel = product.panel;
  for (const auto [begin, end] : product.runs) {
    for (int64_t term = begin; term < end; ++term, panel += Vectors * lanes, ahead += step) {
      __builtin_prefetch(std::bit_cast<const void*>(ahead), 0, 2);
      Vector weights[Vectors];
      TARN_UNROLLED(v, Vectors) weights[v] = hn::LoadU(d, panel + v * lanes);
      TARN_UNROLLED(r, Rows) {
        const Vector value = hn::Set(d, rows[r][term]);
        TARN_UNROLLED(v, Vectors) sums[r][v] = hn::MulAdd(value, weights[v], sums[r][v]);
      }
    }
  }
  next.address = ahead;

  // A copy, which the stores cannot change.
  const Destination to = product.to.at(first, 0);
  const auto each = [&](const auto& visit) HWY_ATTR {
    TARN_UNROLLED(v, Vectors) {
      const Lanes own = v + 1 < Vectors ? Lanes(lanes) : last;
      TARN_UNROLLED(r, Rows) visit(sums[r][v], own, r, v * lanes);
    }
  };
  if (to.bias != nullptr)
    each([&](Vector& sum, const Lanes& own, int, int64_t at)
             HWY_ATTR { sum = hn::Add(sum, own.load(to.bias + at)); });
  if (to.addend != nullptr)
    each([&](Vector& sum, const Lanes& own, int r, int64_t at)
             HWY_ATTR { sum = hn::Add(sum, own.load(to.addend + r * to.addend_pitch + at)); });
  each([&](const Vector& sum, const Lanes& own, int r, int64_t at) HWY_ATTR {
    own.store(within(sum, to.finish.least, to.finish.most), to.y + r * to.pitch + at);
  });
}

template <int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Product& product, Range rows, Prefetcher& next) {
  for (int64_t first = rows.begin; first < rows.end; first += Rows)
    multiply_tile<Rows, Vectors>(product, first, next);
  // Straight after each tile, this would wait for its stores to reach the cache.
  finish_rows(product.to, rows.begin, rows.end - rows.begin, product.columns);
}

template <int Vectors>
void multiply_with(const Product& product) {
  constexpr int most = most_rows(Vectors);
  static constexpr auto tiles = []<int... Rows>(std::integer_sequence<int, Rows...>) {
    return std::array{multiply_tiles<Rows + 1, Vectors>...};
  }(std::make_integer_sequence<int, most>());
  int64_t terms = 0;
  for (const auto [begin, end] : product.runs) terms += end - begin;
  const int64_t panel_bytes = terms * Vectors * lanes * int64_t{sizeof(float)};
  const auto panel_end = std::bit_cast<std::uintptr_t>(product.panel) + panel_bytes;
  Prefetcher next{panel_end, panel_end + panel_bytes};

  // Tiles of nearly equal height, since a low one keeps too few sums going.
  const auto rows = static_cast<int>(product.starts.size());
  const int count = (rows + most - 1) / most;
  const int height = (rows + count - 1) / count;
  const int in_tall_tiles = (rows - count * (height - 1)) * height;
  tiles[height - 1](product, {0, in_tall_tiles}, next);
  if (in_tall_tiles < rows) tiles[height - 2](product, {in_tall_tiles, rows}, next);
}

void multiply(const Product& product) {
  static constexpr auto widths = []<int... Vectors>(std::integer_sequence<int, Vectors...>) {
    return std::array{multiply_with<Vectors + 1>...};
  }(std::make_integer_sequence<int, widest_panel>());
  widths[(product.columns - 1) / lanes](product);
}
