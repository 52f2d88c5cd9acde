#include <fmt/format.h>

#include "nn/src/layers/pool_family.hpp"
#include "tarn/nn/pool.hpp"

namespace tarn::nn {
namespace {

Field ceil_mode_field(bool& ceil_mode) {
  return {.key = "ceil_mode",
          .member = &ceil_mode,
          .about = "Keeps a last window that hangs past the end."};
}

/// `axis_for(position, length)` gives each pooled axis.
Pooling each_axis(PoolKind kind, int rank, const Shape& input, auto axis_for) {
  const int leading = leading_axes(input, rank);
  Pooling pooling{.kind = kind, .rank = rank};
  for (int i = 0; i < rank; ++i) {
    const int axis = leading + i;
    try {
      pooling.pooled_axes()[i] = axis_for(i, input[axis]);
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(
          fmt::format("axis {} of the input {}: {}", axis, to_string(input), error.what()));
    }
  }
  return pooling;
}

template <class Windowed>
Pooling sliding(PoolKind kind, const Windowed& config, const Shape& input) {
  return each_axis(kind, Windowed::rank, input, [&](int i, int64_t length) {
    const Axis window{.input = length,
                      .kernel = config.kernel_size[i],
                      .stride = config.strides.for_kernel(config.kernel_size)[i],
                      .dilation = config.dilation[i]};
    return config.padding.resolve(window, i, Windowed::rank, config.ceil_mode);
  });
}

}  // namespace

std::string detail::pool_type(std::string_view prefix, PoolKind kind, int rank) {
  constexpr std::array kinds{"Avg", "Max", "Lp", "Min"};
  return fmt::format("{}{}Pool{}d", prefix, kinds.at(static_cast<std::size_t>(kind)), rank);
}

template <int Rank>
Fields AvgPoolConfig<Rank>::fields() {
  return {kernel_size_field(kernel_size.values),
          strides_field(strides, kernel_size),
          padding_field(padding, Rank),
          {.key = "count_include_pad",
           .member = &count_include_pad,
           .about = "Counts the padding in the divisor."},
          ceil_mode_field(ceil_mode),
          dilation_field(dilation.values, Field::when_set),
          {.key = "divisor_override",
           .member = &divisor_override,
           .about = "Divides every sum by this instead.",
           .presence = Field::when_set,
           .least = 1}};
}

template <int Rank>
Pooling AvgPoolConfig<Rank>::resolve(const Shape& input) const {
  if (divisor_override.value_or(1) < 1) this->check();
  Pooling pooling = sliding(PoolKind::average, *this, input);
  pooling.count_include_pad = count_include_pad;
  pooling.divisor_override = divisor_override.value_or(0);
  return pooling;
}

template <int Rank, PoolKind Kind>
Fields ExtremePoolConfig<Rank, Kind>::fields() {
  return {kernel_size_field(kernel_size.values),
          strides_field(strides, kernel_size),
          padding_field(padding, Rank),
          dilation_field(dilation.values),
          ceil_mode_field(ceil_mode),
          return_indices_field(return_indices)};
}

template <int Rank, PoolKind Kind>
Pooling ExtremePoolConfig<Rank, Kind>::resolve(const Shape& input) const {
  return sliding(Kind, *this, input);
}

template <int Rank>
Fields LpPoolConfig<Rank>::fields() {
  return {kernel_size_field(kernel_size.values),
          strides_field(strides, kernel_size),
          {.key = "p",
           .member = &p,
           .about = "The exponent of the norm.",
           .least = 1,
           .alias = "norm_type"},
          ceil_mode_field(ceil_mode),
          padding_field(padding, Rank, Field::when_set),
          dilation_field(dilation.values, Field::when_set)};
}

template <int Rank>
Pooling LpPoolConfig<Rank>::resolve(const Shape& input) const {
  Pooling pooling = sliding(PoolKind::lp, *this, input);
  pooling.p = p;
  return pooling;
}

template <int Rank, PoolKind Kind>
Fields AdaptivePoolConfig<Rank, Kind>::fields() {
  Fields all{bins_field(output_size.values, Field::required)};
  if (Kind != PoolKind::average) all.push_back(return_indices_field(return_indices));
  return all;
}

template <int Rank, PoolKind Kind>
Pooling AdaptivePoolConfig<Rank, Kind>::resolve(const Shape& input) const {
  return each_axis(Kind, Rank, input, [&](int i, int64_t length) {
    return Axis::bins(length, output_size[i] == keep_length ? length : output_size[i]);
  });
}

template <int Rank, PoolKind Kind>
Fields GlobalPoolConfig<Rank, Kind>::fields() {
  if (Kind == PoolKind::average) return {};
  return {return_indices_field(return_indices)};
}

template struct AvgPoolConfig<1>;
template struct AvgPoolConfig<2>;
template struct AvgPoolConfig<3>;
template struct ExtremePoolConfig<1, PoolKind::max>;
template struct ExtremePoolConfig<2, PoolKind::max>;
template struct ExtremePoolConfig<3, PoolKind::max>;
template struct ExtremePoolConfig<1, PoolKind::min>;
template struct ExtremePoolConfig<2, PoolKind::min>;
template struct ExtremePoolConfig<3, PoolKind::min>;
template struct LpPoolConfig<1>;
template struct LpPoolConfig<2>;
template struct LpPoolConfig<3>;
template struct AdaptivePoolConfig<1, PoolKind::average>;
template struct AdaptivePoolConfig<2, PoolKind::average>;
template struct AdaptivePoolConfig<3, PoolKind::average>;
template struct AdaptivePoolConfig<1, PoolKind::max>;
template struct AdaptivePoolConfig<2, PoolKind::max>;
template struct AdaptivePoolConfig<3, PoolKind::max>;
template struct AdaptivePoolConfig<1, PoolKind::min>;
template struct AdaptivePoolConfig<2, PoolKind::min>;
template struct AdaptivePoolConfig<3, PoolKind::min>;
template struct GlobalPoolConfig<1, PoolKind::average>;
template struct GlobalPoolConfig<2, PoolKind::average>;
template struct GlobalPoolConfig<3, PoolKind::average>;
template struct GlobalPoolConfig<1, PoolKind::max>;
template struct GlobalPoolConfig<2, PoolKind::max>;
template struct GlobalPoolConfig<3, PoolKind::max>;
template struct GlobalPoolConfig<1, PoolKind::min>;
template struct GlobalPoolConfig<2, PoolKind::min>;
template struct GlobalPoolConfig<3, PoolKind::min>;

}  // namespace tarn::nn
