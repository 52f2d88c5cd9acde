#pragma once

#include <array>
#include <concepts>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "tarn/ops.hpp"

namespace tarn::nn {

using tarn::to_string;

/// One number for each spatial axis: `{3, 5}`, or `3` for all of them.
template <int Rank>
struct Extents {
  std::array<int64_t, Rank> values{};

  constexpr Extents() = default;
  constexpr Extents(int64_t all) { values.fill(all); }
  template <std::integral... Each>
    requires(sizeof...(Each) == Rank && Rank > 1)
  constexpr Extents(Each... each) : values{static_cast<int64_t>(each)...} {}

  constexpr int64_t operator[](int axis) const { return values[axis]; }
  bool operator==(const Extents&) const = default;
};

/// In an adaptive layer's `output_size`, it keeps that axis of the input. Files spell it null.
inline constexpr int64_t keep_length = std::numeric_limits<int64_t>::min();

/// A pooling layer's strides. Until they are set, they follow its kernel size.
template <int Rank>
struct Strides : Extents<Rank> {
  using Extents<Rank>::Extents;
  constexpr Strides(const Extents<Rank>& given) : Extents<Rank>(given) {}

  static constexpr Strides following(const Extents<Rank>& kernel_size) {
    Strides strides(kernel_size);
    strides.followed_ = kernel_size;
    return strides;
  }

  /// The strides of a config whose kernel size may have changed since.
  constexpr Strides for_kernel(const Extents<Rank>& kernel_size) const {
    return followed_ && followed_->values == this->values ? following(kernel_size) : *this;
  }

 private:
  std::optional<Extents<Rank>> followed_;
};

class Padding {
 public:
  enum class Mode : std::uint8_t { valid, same, same_lower, explicit_amounts };

  /// No padding.
  Padding() = default;
  /// `amount` cells on every side.
  Padding(int64_t amount) : Padding(Mode::explicit_amounts, {amount}) {}

  static Padding valid() { return {}; }
  /// Enough for `ceil(input / stride)` outputs, with the odd cell after.
  static Padding same() { return {Mode::same, {}}; }
  /// Likewise, with the odd cell before.
  static Padding same_lower() { return {Mode::same_lower, {}}; }
  /// All the befores, then all the afters: in 2-D top, left, bottom, right.
  /// One amount per axis, or a single one, is symmetric.
  static Padding explicitly(std::vector<int64_t> amounts) {
    return {Mode::explicit_amounts, std::move(amounts)};
  }

  Mode mode() const { return mode_; }
  /// All the befores and afters of explicit padding. Throws unless they fit `rank` axes.
  std::vector<int64_t> amounts(int rank) const;

  /// Sets the padding of `window`, which is axis `position` of `rank`, and works out its output.
  Axis resolve(Axis window, int position, int rank, bool ceil_mode = false) const;

 private:
  Padding(Mode mode, std::vector<int64_t> amounts) : mode_(mode), amounts_(std::move(amounts)) {}
  int64_t amount(int side, int rank) const;

  Mode mode_ = Mode::valid;
  std::vector<int64_t> amounts_;
};

}  // namespace tarn::nn
