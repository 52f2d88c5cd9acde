#pragma once

// What the pooling layers have in common with their relatives, such as unpooling.

#include <fmt/format.h>

#include "nn/src/config/fields.hpp"
#include "tarn/tensor.hpp"

namespace tarn::nn {

template <int Rank>
Field strides_field(Strides<Rank>& strides, const Extents<Rank>& kernel_size) {
  strides = strides.for_kernel(kernel_size);
  // Burn spells the key without the s in 1-D, and always in the display.
  const bool one_axis = Rank == 1;
  return {.key = one_axis ? "stride" : "strides",
          .member = strides.values,
          .about = "The step from one window to the next.",
          .least = 1,
          .alias = one_axis ? "strides" : "stride",
          .label = "stride",
          .follows = "kernel_size"};
}

inline Field bins_field(std::span<int64_t> output_size, Field::Presence presence) {
  return {.key = "output_size",
          .member = output_size,
          .about = "The number of bins; `null` in the list keeps that axis's length.",
          .presence = presence,
          .least = 1,
          .may_keep_length = true};
}

inline Field return_indices_field(bool& return_indices) {
  return {.key = "return_indices",
          .member = &return_indices,
          .about = "Gives the winners' indices as a second output.",
          .presence = Field::when_set};
}

inline std::vector<std::string> pooled_names(bool with_indices) {
  if (!with_indices) return {};
  return {"values", "indices"};
}

/// How many axes come before the `rank` spatial ones.
inline int leading_axes(const Shape& input, int rank) {
  if (input.rank() < rank) {
    throw InvalidArgument(
        fmt::format("the input {} has too few axes; {}-D pooling needs at least {}",
                    to_string(input), rank, rank));
  }
  return input.rank() - rank;
}

/// Results follow x, unless it lacks a batch axis or a channel axis.
inline MemoryFormat pooled_format(const Tensor& x, int rank) {
  return x.shape().rank() < rank + 2 ? MemoryFormat::channels_first : x.memory_format();
}

}  // namespace tarn::nn
