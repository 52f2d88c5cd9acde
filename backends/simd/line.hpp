#pragma once

#include <span>

#include "tarn/pooling.hpp"

namespace tarn::simd {

/// Targets along one axis whose windows differ only by a shift. They lie `Line::period` apart.
struct Segment {
  int64_t target = 0;
  int64_t targets = 1;
  /// The first source of the first window, and how far that moves for each next one.
  int64_t source = 0;
  int64_t advance = 0;
  int64_t taps = 0;
  double divisor = 1;
};

/// The windows of a run of targets. Segments count from the start of `targets` and of `sources`.
struct Table {
  Range targets{};
  Range sources{};
  std::span<Segment> segments;
};

constexpr int64_t length(Range range) { return range.end - range.begin; }

constexpr bool same(Range a, Range b) { return a.begin == b.begin && a.end == b.end; }

/// The part of `range` that is within `bounds`, or an empty range there.
constexpr Range clamped(Range range, Range bounds) {
  const int64_t begin = std::clamp(range.begin, bounds.begin, bounds.end);
  return {begin, std::clamp(range.end, begin, bounds.end)};
}

/// Which sources each target merges along one axis. The gradient of an average is a pooling too,
/// with other windows, so the same kernels serve both directions.
struct Line {
  enum Flow : std::uint8_t {
    /// From input cells to outputs.
    forward,
    /// From outputs to the input cells that they read.
    backward,
    /// From each output to itself, for the sake of its divisor.
    in_place,
  };
  /// What a segment's divisor counts.
  enum Count : std::uint8_t { nothing, real_cells, padded_cells };

  Axis axis;
  Flow flow = forward;
  Count count = nothing;

  int64_t sources() const { return flow == forward ? axis.input : axis.output; }
  int64_t targets() const { return flow == backward ? axis.input : axis.output; }
  /// From one tap to the next.
  int64_t dilation() const;
  int64_t period() const { return flow == backward && !axis.adaptive ? axis.stride : 1; }
  /// No window has more.
  int64_t most_taps() const;
  /// About how many different windows read each source.
  double overlap() const;
  /// No run of `run` targets reaches across more.
  int64_t most_sources(int64_t run) const;
  /// No table of `run` targets has more.
  int64_t most_segments(int64_t run) const;
  /// Whether every target is the source in the same place.
  bool is_identity() const;
  /// The targets whose windows are clear of both ends.
  Range interior() const;

  /// What divides the sources of a backward line.
  Line divisors() const { return {axis, in_place, count}; }

  /// `memory` holds `most_segments`.
  Table table(Range range, Segment* memory) const;
};

/// Calls `visit(target, first source, segment)` for every window.
void each_window(const Table& table, int64_t period, auto visit) {
  for (const Segment& segment : table.segments) {
    for (int64_t i = 0; i < segment.targets; ++i)
      visit(segment.target + i * period, segment.source + i * segment.advance, segment);
  }
}

}  // namespace tarn::simd
