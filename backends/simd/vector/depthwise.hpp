// A depthwise convolution, a strip of neighbouring outputs at a time, so that each input is loaded
// once for each row of the window. A part of products/kernels.cpp.

/// With a row of 7 weights, as many sums as 16 registers hold.
constexpr int strip = 7;

/// Adds one row of the window. `left` is the input column of the strip's first tap. With a `Width`
/// of 0, it takes any window.
template <int Width, int Stride, bool IsInside>
HWY_INLINE void add_row(const DepthwiseLine& line, const float* x, int64_t left,
                        const float* weight, const Lanes& own, Vector (&sums)[strip]) {
  const Floats d;
  const auto exists = [&](int64_t column) {
    return IsInside ||
           static_cast<std::uint64_t>(column) < static_cast<std::uint64_t>(line.across.input);
  };
  if constexpr (Width == 0) {
    for (int64_t tap = 0; tap < line.across.kernel; ++tap) {
      const Vector factor = hn::LoadU(d, weight + tap * lanes);
      TARN_UNROLLED(i, strip) {
        const int64_t column = left + i * line.across.stride + tap * line.across.dilation;
        if (exists(column))
          sums[i] = hn::MulAdd(own.load(x + column * line.x_pitch), factor, sums[i]);
      }
    }
  } else {
    Vector factors[Width];
    TARN_UNROLLED(tap, Width) factors[tap] = hn::LoadU(d, weight + tap * lanes);
    int64_t at = left * line.x_pitch;
    HWY_UNROLL(32)
    for (int column = 0; column < (strip - 1) * Stride + Width; ++column, at += line.x_pitch) {
      if (!exists(left + column)) continue;
      const Vector value = own.load(x + at);
      TARN_UNROLLED(i, strip) {
        if (const int tap = column - i * Stride; tap >= 0 && tap < Width)
          sums[i] = hn::MulAdd(value, factors[tap], sums[i]);
      }
    }
  }
}

template <int Width, int Stride, bool IsInside>
HWY_INLINE void depthwise_vector(const DepthwiseLine& line, int64_t first, int64_t count,
                                 int64_t channel, const Lanes& own) {
  const Destination& to = line.to;
  Vector sums[strip];
  const Vector bias = own.load_if(to.bias, channel);
  TARN_UNROLLED(i, strip) sums[i] = bias;
  for (const auto [x, row] : line.sources) {
    add_row<Width, Stride, IsInside>(
        line, x + channel, first * line.across.stride - line.across.before,
        line.weight + channel * line.taps + row * line.across.kernel * lanes, own, sums);
  }
  TARN_UNROLLED(i, strip) {
    if (!IsInside && i >= count) continue;
    if (to.addend != nullptr)
      sums[i] = hn::Add(sums[i], own.load(to.addend + (first + i) * to.addend_pitch + channel));
    own.store(within(sums[i], to.finish.least, to.finish.most),
              to.y + (first + i) * to.pitch + channel);
  }
}

template <int Width, int Stride>
HWY_NOINLINE void depthwise_with(const DepthwiseLine line) {
  const Axis& across = line.across;
  for (int64_t first = 0; first < across.output; first += strip) {
    const int64_t count = std::min<int64_t>(strip, across.output - first);
    const int64_t left = first * across.stride - across.before;
    int64_t channel = 0;
    if (left >= 0 && left + (strip - 1) * across.stride + across.span() <= across.input) {
      for (; channel + lanes <= line.channels; channel += lanes)
        depthwise_vector<Width, Stride, true>(line, first, count, channel, Lanes(lanes));
    }
    for (; channel + lanes <= line.channels; channel += lanes)
      depthwise_vector<Width, Stride, false>(line, first, count, channel, Lanes(lanes));
    if (channel < line.channels)
      depthwise_vector<Width, Stride, false>(line, first, count, channel,
                                             Lanes(line.channels - channel));
    finish_rows(line.to, first, count, line.channels);
  }
}

void depthwise(const DepthwiseLine& line) {
  const auto is = [&](int64_t width, int64_t stride) {
    return line.across.kernel == width && line.across.stride == stride && line.across.dilation == 1;
  };
  if (is(3, 1)) return depthwise_with<3, 1>(line);
  if (is(3, 2)) return depthwise_with<3, 2>(line);
  if (is(5, 1)) return depthwise_with<5, 1>(line);
  if (is(5, 2)) return depthwise_with<5, 2>(line);
  if (is(7, 1)) return depthwise_with<7, 1>(line);
  depthwise_with<0, 0>(line);
}
