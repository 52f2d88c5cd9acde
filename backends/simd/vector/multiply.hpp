// Rows times a panel, with a tile of the sums in registers. A part of products/kernels.cpp.

constexpr int widest_panel = lanes == 16 ? 4 : 2;
/// More than 8 rows would need more pointers than there are registers.
constexpr int most_rows(int vectors) { return vectors == widest_panel ? 6 : 8; }

/// `ahead` moves through the next panel, a line of the cache for each term, by `step` bytes.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Product& product, int64_t first, std::uintptr_t ahead,
                                std::uintptr_t step) {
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

template <int Vectors>
HWY_FLATTEN void multiply_with(const Product& product) {
  static constexpr auto tiles = []<int... Rows>(std::integer_sequence<int, Rows...>) {
    return std::array{multiply_tile<Rows + 1, Vectors>...};
  }(std::make_integer_sequence<int, most_rows(Vectors)>());
  constexpr int64_t line = 64;
  int64_t terms = 0;
  for (const auto [begin, end] : product.runs) terms += end - begin;
  const int64_t panel_bytes = terms * Vectors * lanes * int64_t{sizeof(float)};
  const auto next = std::bit_cast<std::uintptr_t>(product.panel) + panel_bytes;

  // Tiles of nearly equal height, since a low one keeps too few sums going.
  const auto rows = std::ssize(product.starts);
  const int64_t count = ceil_div(rows, most_rows(Vectors));
  const int64_t height = rows / count;
  const int64_t taller = rows % count;
  for (int64_t tile = 0, first = 0; tile < count; ++tile) {
    const int64_t own = height + (tile < taller ? 1 : 0);
    const int64_t asked = std::min(tile * terms * line, panel_bytes);
    tiles[own - 1](product, first, next + asked, asked < panel_bytes ? line : 0);
    finish_rows(product.to, std::exchange(first, first + own), own, product.columns);
  }
}

void multiply(const Product& product) {
  static constexpr auto widths = []<int... Vectors>(std::integer_sequence<int, Vectors...>) {
    return std::array{multiply_with<Vectors + 1>...};
  }(std::make_integer_sequence<int, widest_panel>());
  widths[(product.columns - 1) / lanes](product);
}
