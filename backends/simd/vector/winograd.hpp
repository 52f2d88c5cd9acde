// Winograd's transforms, on a vector of channels at a time. A part of products/kernels.cpp.

template <std::size_t Count>
using Vectors = std::array<Vector, Count>;

/// `factor * a + b`.
HWY_INLINE Vector scaled_sum(float factor, Vector a, Vector b) {
  return hn::MulAdd(hn::Set(Floats(), factor), a, b);
}

// Each result has the coefficients of the polynomial whose roots are all the points but its own.
HWY_INLINE Vectors<4> input_transform(const Vectors<4>& x) {
  return {hn::Sub(x[2], x[0]), hn::Add(x[2], x[1]), hn::Sub(x[2], x[1]), hn::Sub(x[3], x[1])};
}

HWY_INLINE Vectors<6> input_transform(const Vectors<6>& x) {
  constexpr float a = points_for_4[1];
  constexpr float b = points_for_4[3];
  const auto outer = [&](int i) HWY_ATTR {
    return scaled_sum(a * a * b * b, x[i], scaled_sum(-a * a - b * b, x[i + 2], x[i + 4]));
  };
  const Vector even_a = scaled_sum(-b * b, x[2], x[4]), odd_a = scaled_sum(-b * b, x[1], x[3]);
  const Vector even_b = scaled_sum(-a * a, x[2], x[4]), odd_b = scaled_sum(-a * a, x[1], x[3]);
  return {outer(0),
          scaled_sum(a, odd_a, even_a),
          scaled_sum(-a, odd_a, even_a),
          scaled_sum(b, odd_b, even_b),
          scaled_sum(-b, odd_b, even_b),
          outer(1)};
}

// Result i is the sum of each value times its point to the power of i.
HWY_INLINE Vectors<2> output_transform(const Vectors<4>& m) {
  return {hn::Add(m[0], hn::Add(m[1], m[2])), hn::Add(hn::Sub(m[1], m[2]), m[3])};
}

HWY_INLINE Vectors<4> output_transform(const Vectors<6>& m) {
  constexpr float a = points_for_4[1];
  constexpr float b = points_for_4[3];
  const Vector even_a = hn::Add(m[1], m[2]), odd_a = hn::Sub(m[1], m[2]);
  const Vector even_b = hn::Add(m[3], m[4]), odd_b = hn::Sub(m[3], m[4]);
  return {hn::Add(m[0], hn::Add(even_a, even_b)),
          scaled_sum(a, odd_a, hn::Mul(hn::Set(Floats(), b), odd_b)),
          scaled_sum(a * a, even_a, hn::Mul(hn::Set(Floats(), b * b), even_b)),
          scaled_sum(a * a * a, odd_a, scaled_sum(b * b * b, odd_b, m[5]))};
}

/// Transforms the columns of `get(row, column)`, then the rows, and calls `put(row, column,
/// value)`.
template <int From, int To>
HWY_INLINE void both_ways(const auto& get, const auto& transform, const auto& put) {
  std::array<Vectors<From>, To> half;
  TARN_UNROLLED(column, From) {
    Vectors<From> line;
    TARN_UNROLLED(row, From) line[row] = get(row, column);
    const Vectors<To> done = transform(line);
    TARN_UNROLLED(row, To) half[row][column] = done[row];
  }
  TARN_UNROLLED(row, To) {
    const Vectors<To> done = transform(half[row]);
    TARN_UNROLLED(column, To) put(row, column, done[column]);
  }
}

/// Calls `visit(channel, lanes)`, with lanes that are known to be whole for all but the last.
HWY_INLINE void each_channel_vector(int64_t channels, const auto& visit) {
  int64_t channel = 0;
  for (; channel + lanes <= channels; channel += lanes) visit(channel, Lanes(lanes));
  if (channel < channels) visit(channel, Lanes(channels - channel));
}

template <int Side>
HWY_FLATTEN void tile_from_input(const float* const* cells, int64_t channels, float* to,
                                 int64_t pitch) {
  constexpr int size = Side + 2;
  each_channel_vector(channels, [&](int64_t channel, const Lanes& own) HWY_ATTR {
    float* next = to + channel;
    both_ways<size, size>([&](int row, int column)
                              HWY_ATTR { return own.load(cells[row * size + column] + channel); },
                          [](const auto& line) HWY_ATTR { return input_transform(line); },
                          [&](int, int, Vector value) HWY_ATTR {
                            hn::StoreU(value, Floats(), std::exchange(next, next + pitch));
                          });
  });
}

template <int Side>
HWY_FLATTEN bool tile_to_output(const float* from, int64_t pitch, int64_t channels,
                                const Destination& given, int64_t width, int rows, int columns) {
  constexpr int size = Side + 2;
  const Destination to = given;
  Vector probe = hn::Zero(Floats());
  each_channel_vector(channels, [&](int64_t channel, const Lanes& own) HWY_ATTR {
    const Vector bias = own.load_if(to.bias, channel);
    both_ways<size, Side>(
        [&](int row, int column) HWY_ATTR {
          return hn::LoadU(Floats(), from + (row * size + column) * pitch + channel);
        },
        [](const auto& line) HWY_ATTR { return output_transform(line); },
        [&](int row, int column, Vector sum) HWY_ATTR {
          if (row >= rows || column >= columns) return;
          const int64_t cell = row * width + column;
          probe = scaled_sum(0, sum, probe);
          sum = hn::Add(sum, bias);
          if (to.addend != nullptr)
            sum = hn::Add(sum, own.load(to.addend + cell * to.addend_pitch + channel));
          own.store(within(sum, to.finish.least, to.finish.most), to.y + cell * to.pitch + channel);
        });
  });
  for (int row = 0; row < rows; ++row) finish_rows(to, row * width, columns, channels);
  return hn::AllFalse(Floats(), hn::IsNaN(probe));
}
