#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace tarn {

/// Between any two element types. An integer result saturates, and NaN gives 0.
template <class To, class From>
To convert(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (!std::is_integral_v<To> || std::is_same_v<To, bool>) {
    return static_cast<To>(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<From>) {
    return static_cast<To>(std::clamp<std::int64_t>(value, Limits::min(), Limits::max()));
  } else {
    const auto wide = static_cast<double>(value);
    if (wide >= static_cast<double>(Limits::max())) return Limits::max();
    return std::isnan(wide) ? To{} : static_cast<To>(std::max<double>(wide, Limits::min()));
  }
}

}  // namespace tarn
