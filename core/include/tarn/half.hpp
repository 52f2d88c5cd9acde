#pragma once

#include <bit>
#include <cstdint>

namespace tarn {

/// A 16-bit float for storage. Converting to it rounds once, to nearest even.
template <int MantissaBits>
struct Half {
  std::uint16_t bits = 0;

  constexpr Half() = default;

  explicit constexpr Half(double value) {
    const auto wide = std::bit_cast<std::uint64_t>(value);
    const auto sign = static_cast<std::uint16_t>(wide >> 48 & 0x8000);
    const std::uint64_t magnitude = wide << 1 >> 1;
    const int exponent = static_cast<int>(magnitude >> 52) - 1023 + bias;
    if (value != value) {
      bits = sign | infinity | 1 << (MantissaBits - 1);
    } else if (exponent > 2 * bias) {
      bits = sign | infinity;
    } else if (exponent < -MantissaBits) {
      bits = sign;
    } else {
      const std::uint64_t mantissa = magnitude << 12 >> 12 | std::uint64_t{1} << 52;
      const int dropped = 52 - MantissaBits + (exponent < 1 ? 1 - exponent : 0);
      const std::uint64_t to_even =
          (std::uint64_t{1} << (dropped - 1)) - 1 + (mantissa >> dropped & 1);
      // The leading one, and a carry from rounding, land in the exponent.
      const int base = exponent < 1 ? 0 : (exponent - 1) << MantissaBits;
      bits = sign |
             static_cast<std::uint16_t>(base + static_cast<int>((mantissa + to_even) >> dropped));
    }
  }

  constexpr operator double() const {
    const std::uint64_t exponent = (bits & infinity) >> MantissaBits;
    const std::uint64_t mantissa = bits & ((1 << MantissaBits) - 1);
    const std::uint64_t wide_exponent = exponent > 2 * bias ? 2047 : exponent + 1023 - bias;
    const double magnitude =
        exponent == 0
            ? static_cast<double>(mantissa) * smallest
            : std::bit_cast<double>(wide_exponent << 52 | mantissa << (52 - MantissaBits));
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }

 private:
  static constexpr int bias = (1 << (14 - MantissaBits)) - 1;
  static constexpr std::uint16_t infinity = 0x7fff >> MantissaBits << MantissaBits;
  static constexpr double smallest =
      std::bit_cast<double>(std::uint64_t{1024 - bias - MantissaBits} << 52);
};

using Float16 = Half<10>;
using BFloat16 = Half<7>;

}  // namespace tarn
