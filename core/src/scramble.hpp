#pragma once

#include <cstdint>

namespace tarn {

/// SplitMix64's output function.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

/// Adding this to a key moves each of its values up by one position.
inline constexpr std::uint64_t position_step = 0x9e3779b97f4a7c15;

/// Uniform in [0, 1). Any element's value comes from its position alone.
constexpr float random_unit(std::uint64_t key, std::uint64_t position) {
  return static_cast<float>(
             static_cast<std::int32_t>(scramble(key + position * position_step) >> 40)) *
         0x1p-24F;
}

}  // namespace tarn
