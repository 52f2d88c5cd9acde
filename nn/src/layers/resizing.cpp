#include "tarn/nn/resizing.hpp"

#include <fmt/format.h>

#include "nn/src/config/fields.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {

template <int Rank, PadKind Kind>
std::string PadConfig<Rank, Kind>::type() {
  constexpr std::array names{"Constant", "Reflection", "Replication", "Circular", "Zero"};
  return fmt::format("{}Pad{}d", names.at(static_cast<std::size_t>(Kind)), Rank);
}

template <int Rank, PadKind Kind>
Fields PadConfig<Rank, Kind>::fields() {
  Fields all{{.key = "padding",
              .member = &padding,
              .about = "One amount, or two for each axis from the last back: left, right, top, "
                       "bottom, front, back. A negative one crops.",
              .presence = Field::required}};
  if (Kind == PadKind::constant)
    all.push_back({.key = "value", .member = &value, .about = "What the padding holds."});
  return all;
}

template <int Rank, PadKind Kind>
Tensor PadConfig<Rank, Kind>::apply(const Tensor& x) const {
  if (padding.rank() != 1 && padding.rank() != 2 * Rank)
    throw InvalidArgument(
        fmt::format("padding is {}, but must be 1 or {} amounts", to_string(padding), 2 * Rank));
  Shape before;
  Shape after;
  for (int axis = Rank - 1; axis >= 0; --axis) {
    before.push_back(padding[2 * axis % padding.rank()]);
    after.push_back(padding[(2 * axis + 1) % padding.rank()]);
  }
  return Kind == PadKind::zero ? pad(x, before, after)
                               : pad(x, before, after, static_cast<PadMode>(Kind), value);
}

template struct PadConfig<1, PadKind::zero>;
template struct PadConfig<2, PadKind::zero>;
template struct PadConfig<3, PadKind::zero>;
template struct PadConfig<1, PadKind::constant>;
template struct PadConfig<2, PadKind::constant>;
template struct PadConfig<3, PadKind::constant>;
template struct PadConfig<1, PadKind::reflection>;
template struct PadConfig<2, PadKind::reflection>;
template struct PadConfig<3, PadKind::reflection>;
template struct PadConfig<1, PadKind::replication>;
template struct PadConfig<2, PadKind::replication>;
template struct PadConfig<3, PadKind::replication>;
template struct PadConfig<1, PadKind::circular>;
template struct PadConfig<2, PadKind::circular>;
template struct PadConfig<3, PadKind::circular>;

Fields UpsampleConfig::fields() {
  return {{.key = "size",
           .member = &size,
           .about = "The output's spatial size.",
           .presence = Field::when_set,
           .least = 1},
          {.key = "scale_factor",
           .member = &scale_factor,
           .about = "Or else the factor on the input's, which is then rounded down.",
           .presence = Field::when_set,
           .least = 0},
          {.key = "mode",
           .member = &mode,
           .about = "How a cell is made from its neighbours.",
           .choices = {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic",
                       "area"}},
          {.key = "align_corners",
           .member = &align_corners,
           .about = "Lines up the centres of the corner cells, and not their edges.",
           .presence = Field::when_set},
          {.key = "recompute_scale_factor",
           .member = &recompute_scale_factor,
           .about = "Places the cells by the rounded size, and not by the factor.",
           .presence = Field::when_set}};
}

Tensor UpsampleConfig::apply(const Tensor& x) const {
  const int rank = x.shape().rank() - 2;
  const auto count = std::ssize(size) + std::ssize(scale_factor);
  if (size.empty() == scale_factor.empty() || rank < 1 || rank > 3 || (count != 1 && count != rank))
    throw InvalidArgument(fmt::format(
        "give either size or scale_factor, with one value or one for each spatial axis of {}",
        to_string(x.shape())));
  Shape lengths;
  ResizeOptions options{.align_corners = align_corners};
  Pooling bins{.rank = rank};
  for (int i = 0; i < rank; ++i) {
    const int64_t length = x.shape()[2 + i];
    const double scaled = size.empty() ? static_cast<double>(length) * scale_factor[i % count] : 0;
    lengths.push_back(size.empty() ? static_cast<int64_t>(std::min(scaled, 0x1p62))
                                   : size[i % count]);
    if (size.empty() && !recompute_scale_factor) options.scales.push_back(scale_factor[i % count]);
    if (mode == "area") bins.pooled_axes()[i] = Axis::bins(length, lengths[i]);
  }
  if (mode == "area") return pool(x, bins);
  using enum ResizeOptions::Mode;
  options.mode = mode == "nearest"         ? nearest
                 : mode == "nearest-exact" ? nearest_exact
                 : mode == "bicubic"       ? cubic
                                           : linear;
  return resize(x, lengths, options);
}

Fields PixelShuffleConfig::fields() {
  return {
      count_field("upscale_factor", upscale_factor, "The factor on the height and on the width.")};
}

Tensor PixelShuffleConfig::apply(const Tensor& x) const { return pixel_shuffle(x, upscale_factor); }

}  // namespace tarn::nn
