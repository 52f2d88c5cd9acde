#pragma once

// The vector loops of convolutions and matrix products in f32. A cell's channels lie side by side.

#include <cmath>
#include <optional>
#include <utility>

#include "backends/simd/kernels.hpp"
#include "tarn/ops.hpp"

namespace tarn::simd {

/// An activation that has a loop of its own. The default changes nothing.
struct Finish {
  enum class Curve : std::uint8_t { none, hardswish, silu, gelu };

  /// Bounds cost next to nothing, since they are applied in registers.
  float least = -INFINITY;
  float most = INFINITY;
  Curve curve = Curve::none;
};

/// Empty for any other program.
std::optional<Finish> finish_for(std::span<const Instruction> activation);

/// Rows of results: y = finish(sums + bias + addend). The bias and the addend may be null.
struct Destination {
  float* y;
  int64_t pitch;
  const float* bias = nullptr;
  const float* addend = nullptr;
  int64_t addend_pitch = 0;
  Finish finish{};

  Destination at(int64_t row, int64_t column) const {
    return {y + row * pitch + column,
            pitch,
            bias != nullptr ? bias + column : nullptr,
            addend != nullptr ? addend + row * addend_pitch + column : nullptr,
            addend_pitch,
            finish};
  }
};

/// Some rows times one panel. A row's terms are the runs, in order, counted from its start.
struct Product {
  const float* a;
  std::span<const int64_t> starts;
  std::span<const Range> runs;
  /// `[term][column]`, with the columns filled up to whole vectors. What follows it is prefetched.
  const float* panel;
  int64_t columns;
  Destination to;
};

/// One line of a depthwise convolution's output.
struct DepthwiseLine {
  /// A line of the input that is in reach, and its row of the window.
  struct Source {
    const float* x;
    int64_t row;
  };

  std::span<const Source> sources;
  int64_t x_pitch;
  Axis across;
  int64_t channels;
  /// `[vector of channels][tap][lane]`.
  const float* weight;
  int64_t taps;
  Destination to;
};

/// Winograd's F(side x side, 3 x 3) works on tiles of `side + 2` cells each way. A transformed tile
/// has a row of channels for each of those cells, `pitch` apart. The points are these and infinity.
inline constexpr std::array<float, 3> points_for_2{0, 1, -1};
inline constexpr std::array<float, 5> points_for_4{0, 0.625, -0.625, 1.5, -1.5};

struct TileLoops {
  /// `cells` are row-major.
  void (*from_input)(const float* const* cells, int64_t channels, float* to, int64_t pitch);
  /// Writes `rows` lines of `columns` cells, which begin `width` cells apart. False if a sum was
  /// not finite.
  bool (*to_output)(const float* from, int64_t pitch, int64_t channels, const Destination& to,
                    int64_t width, int rows, int columns);
};

struct Products {
  int64_t lanes;
  /// The vectors across a panel.
  int64_t widest_panel;
  void (*multiply)(const Product&);
  void (*depthwise)(const DepthwiseLine&);
  TileLoops tiles_of_2, tiles_of_4;
  /// `y` may be `x`.
  void (*activate)(const Finish&, const float* x, float* y, int64_t count);
};

/// For the same instruction set. Null for one that cannot store a part of a vector.
const Products* products_for(const Kernels& kernels);

}  // namespace tarn::simd
