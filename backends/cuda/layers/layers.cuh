#pragma once

// The layers round pooling that need no library.

/// In the order of tarn::Activation::Kind.
enum Kind { none, relu, relu6, leaky_relu, silu, gelu, gelu_tanh, sigmoid };

/// A comparison with NaN is false, so each choice below passes NaN on.
template <int kind, class F>
F activated(F x, F slope) {
  if constexpr (kind == relu) return x < 0 ? 0 : x;
  if constexpr (kind == relu6) return x < 0 ? 0 : x > 6 ? 6 : x;
  if constexpr (kind == leaky_relu) return x < 0 ? x * slope : x;
  if constexpr (kind == silu) return x / (1 + exp(-x));
  if constexpr (kind == gelu) return x / 2 * erfc(x * F(-0.7071067811865476));
  if constexpr (kind == gelu_tanh)
    return x / 2 * (1 + tanh(F(0.7978845608028654) * (x + F(0.044715) * x * x * x)));
  if constexpr (kind == sigmoid) return 1 / (1 + exp(-x));
  return x;
}

template <class T, int width>
struct alignas(sizeof(T) * width) Group {
  T at[width];
};

/// y = activation(x + addend + bias), on `[outer][channels][inner]`. The addend and the bias may be
/// null, and x may be y. A group lies within one channel or, if `inner` is 1, one pixel.
template <class T, int kind, int width, class Index>
__global__ void add_and_activate(const Group<T, width>* x, const Group<T, width>* addend,
                                 const T* bias, Group<T, width>* y, i64 groups, i64 channels,
                                 i64 inner, f64 slope) {
  for_each_item(groups, [&](i64 i) {
    Group<T, width> values = x[i];
    Group<T, width> extra{};
    if (addend != nullptr) extra = addend[i];
    const Index channel = bias != nullptr ? Index(i * width) / Index(inner) % Index(channels) : 0;
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      Wide<T> sum = widen(values.at[lane]);
      if (addend != nullptr) sum += widen(extra.at[lane]);
      if (bias != nullptr) sum += widen(bias[inner == 1 ? channel + lane : channel]);
      values.at[lane] = narrow<T>(activated<kind>(sum, Wide<T>(slope)));
    }
    y[i] = values;
  });
}

template <class T>
__global__ void batch_norm(const T* x, const Wide<T>* weight, const Wide<T>* bias,
                           const Wide<T>* mean, const Wide<T>* variance, T* y, i64 count,
                           i64 channels, i64 inner, f64 eps) {
  for_each_item(count, [&](i64 i) {
    const i64 c = i / inner % channels;
    const Wide<T> scale = weight[c] / sqrt(variance[c] + Wide<T>(eps));
    y[i] = narrow<T>((widen(x[i]) - mean[c]) * scale + bias[c]);
  });
}

/// `lanes` threads share a line: a warp if lines are contiguous, and otherwise one.
template <class T, int lanes>
__global__ void softmax(const T* x, T* y, i64 lines, i64 length, i64 inner) {
  using F = Wide<T>;
  const auto across_lanes = [](F value, auto merge) {
    for (int step = lanes / 2; step > 0; step /= 2)
      value = merge(value, __shfl_xor_sync(~0U, value, step));
    return value;
  };
  for_each_item(lines * lanes, [&](i64 item) {
    const i64 line = item / lanes;
    const i64 first = line / inner * length * inner + line % inner;
    const auto each_cell = [&](auto visit) {
      for (i64 i = item % lanes; i < length; i += lanes) visit(first + i * inner);
    };
    F largest = widen(x[first]);
    each_cell([&](i64 at) { largest = fmax(largest, widen(x[at])); });
    largest = across_lanes(largest, [](F a, F b) { return fmax(a, b); });
    f64 total = 0;
    each_cell([&](i64 at) { total += exp(widen(x[at]) - largest); });
    const F sum = across_lanes(total, [](F a, F b) { return a + b; });
    each_cell([&](i64 at) { y[at] = narrow<T>(exp(widen(x[at]) - largest) / sum); });
  });
}
