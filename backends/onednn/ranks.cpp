#include "backends/onednn/ranks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace tarn::onednn {
namespace {

using Limits = std::numeric_limits<float>;

/// Ranks count up in the bits of a float from here, so that there are more than 2^24 of them.
constexpr auto first_rank = std::bit_cast<std::uint32_t>(1.0F);

bool loses_to(float a, float b) { return a < b || (std::isnan(b) && !std::isnan(a)); }

}  // namespace

bool needs_ranks(std::span<const float> values) {
  const auto count = std::ssize(values);
  int found = 0;
#pragma omp parallel for reduction(| : found) if (count > 32768)
  for (int64_t i = 0; i < count; ++i) found |= values[i] > Limits::lowest() ? 0 : 1;
  return found != 0;
}

std::span<const float> to_ranks(std::span<const float> values, std::span<float> ranks,
                                std::span<float> table) {
  std::ranges::copy(values, table.begin());
  std::ranges::sort(table, loses_to);
  table = {table.begin(), std::unique(table.begin(), table.end(),
                                      [](float a, float b) { return !loses_to(a, b); })};
  std::ranges::transform(values, ranks.begin(), [&](float value) {
    const auto position = std::ranges::lower_bound(table, value, loses_to) - table.begin();
    return std::bit_cast<float>(first_rank + static_cast<std::uint32_t>(position));
  });
  return table;
}

void from_ranks(std::span<float> maxima, std::span<const float> distinct) {
  for (float& value : maxima) {
    value = value < 1 ? -Limits::infinity()
                      : distinct[std::bit_cast<std::uint32_t>(value) - first_rank];
  }
}

}  // namespace tarn::onednn
