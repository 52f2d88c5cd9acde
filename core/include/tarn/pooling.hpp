#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "tarn/shape.hpp"

namespace tarn {

/// What one output reads along one axis: `count` input cells from `first`, `dilation` apart.
struct Window {
  int64_t first;
  int64_t count;
  /// `count` plus the taps in the declared padding.
  int64_t padded_count;
};

/// A half-open run of positions.
struct Range {
  int64_t begin;
  int64_t end;
};

/// How windows lie along one spatial axis. The default is a unit axis that changes nothing.
struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  /// For an adaptive axis, the longest bin.
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// The declared padding, without what `ceil_mode` hangs past it.
  int64_t before = 0;
  int64_t after = 0;
  /// Uneven bins, to which `stride` does not apply. Even bins are ordinary windows.
  bool adaptive = false;

  /// Checks the sliding window that `wanted` describes, and works out its `output`.
  static Axis sliding(Axis wanted, bool ceil_mode = false);
  static Axis bins(int64_t input, int64_t output);
  /// An axis that is passed on as it is.
  static Axis idle(int64_t length) { return {.input = length, .output = length}; }

  /// The cells from a window's first tap to its last.
  int64_t span() const { return dilation * (kernel - 1) + 1; }

  bool is_idle() const { return *this == idle(input); }

  /// Whether there is one window, which is the whole input.
  bool is_whole() const { return output == 1 && kernel == input && dilation == 1 && before == 0; }

  /// How far the last window reaches past the declared padding.
  int64_t overhang() const {
    return adaptive ? 0
                    : std::max<int64_t>(0, (output - 1) * stride + span() - before - input - after);
  }

  Window window(int64_t position) const {
    if (adaptive) {
      const int64_t first = position * input / output;
      const int64_t count = ceil_div((position + 1) * input, output) - first;
      return {first, count, count};
    }
    const int64_t start = position * stride - before;
    const auto taps_below = [&](int64_t limit) {
      return std::clamp<int64_t>(ceil_div(limit - start, dilation), 0, kernel);
    };
    const int64_t skipped = taps_below(0);
    return {start + skipped * dilation, taps_below(input) - skipped, taps_below(input + after)};
  }

  /// The outputs whose span holds `cell`. With dilation, some of them step over it.
  Range covering(int64_t cell) const {
    if (adaptive) return {cell * output / input, ceil_div((cell + 1) * output, input)};
    const int64_t end = std::min(output, (cell + before) / stride + 1);
    return {std::clamp<int64_t>(ceil_div(cell + before - span() + 1, stride), 0, end), end};
  }

  auto operator<=>(const Axis&) const = default;
};

enum class PoolKind : std::uint8_t { average, max, lp, min };

/// Every pooling layer of every rank, resolved for one input size. docs/pooling.md has the rules.
struct Pooling {
  PoolKind kind = PoolKind::average;
  /// How many trailing axes of the tensor are pooled.
  int rank = 2;
  /// Depth, height and width. The first `3 - rank` are unit axes, so 3-D code serves all ranks.
  std::array<Axis, 3> axes{};
  bool count_include_pad = true;
  /// 0 for none.
  int64_t divisor_override = 0;
  double p = 2;

  std::span<Axis> pooled_axes() { return std::span(axes).last(rank); }
  std::span<const Axis> pooled_axes() const { return std::span(axes).last(rank); }

  /// Whether each result is one cell of its window.
  bool has_winners() const { return kind == PoolKind::max || kind == PoolKind::min; }

  int64_t input_cells() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_cells() const { return axes[0].output * axes[1].output * axes[2].output; }

  /// What an average divides this window's sum by; never 0.
  double divisor(const std::array<Window, 3>& windows) const {
    if (divisor_override != 0) return static_cast<double>(divisor_override);
    double cells = 1;
    for (const Window& window : windows) {
      cells *= static_cast<double>(count_include_pad ? window.padded_count : window.count);
    }
    return std::max(cells, 1.0);
  }

  auto operator<=>(const Pooling&) const = default;
};

}  // namespace tarn
