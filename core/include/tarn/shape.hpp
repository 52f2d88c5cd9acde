#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "tarn/dtype.hpp"

namespace tarn {

using std::int64_t;

/// Extents or element strides, always in NCHW order whatever the memory layout.
struct Shape : std::vector<int64_t> {
  using std::vector<int64_t>::vector;

  int rank() const { return static_cast<int>(size()); }
  /// The product of the extents. Throws if one is negative or the product overflows.
  int64_t elements() const;
  /// `axis` as a position from 0; a negative one counts from the end.
  int resolve_axis(int64_t axis) const;
};

/// The shape that both stretch to, by NumPy's rule.
Shape broadcast(const Shape& a, const Shape& b);

std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// Size arithmetic that throws InvalidArgument instead of overflowing.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);

/// Division that rounds down or up for either sign of `a`; `b` is positive.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t step) { return ceil_div(a, step) * step; }

/// In `channels_last`, axis 1 is the innermost in memory.
enum class MemoryFormat : std::uint8_t { channels_first, channels_last };

std::string_view to_string(MemoryFormat format);
MemoryFormat parse_memory_format(std::string_view name);

/// A dense tensor without its data.
struct TensorType {
  Shape shape;
  DType dtype = DType::f32;
  MemoryFormat format = MemoryFormat::channels_first;

  int64_t bytes() const;
  Shape strides() const;

  auto operator<=>(const TensorType&) const = default;
};

std::string to_string(const TensorType& type);

}  // namespace tarn
