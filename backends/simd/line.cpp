#include "backends/simd/line.hpp"

#include <numeric>

#include "core/src/ops/axes.hpp"

namespace tarn::simd {
namespace {

/// The bins that hold `cell`, and the cells from there on that are in just the same bins.
Segment bins_holding(const Axis& axis, int64_t cell) {
  const Range bins = axis.covering(cell);
  const int64_t first_bin_end = ceil_div((bins.begin + 1) * axis.input, axis.output);
  const int64_t next_bin_begin = bins.end * axis.input / axis.output;
  return {.target = cell,
          .targets = std::min(first_bin_end, next_bin_begin) - cell,
          .source = bins.begin,
          .taps = length(bins)};
}

/// The sliding windows that have a tap on `cell`. The first of them has it as its latest tap.
Segment windows_holding(const Axis& axis, int64_t cell) {
  const int64_t padded = cell + axis.before;
  const int64_t earliest =
      std::max<int64_t>(0, ceil_div(padded - (axis.output - 1) * axis.stride, axis.dilation));
  for (int64_t tap = std::min(axis.kernel - 1, padded / axis.dilation); tap >= earliest; --tap) {
    const int64_t start = padded - tap * axis.dilation;
    if (start % axis.stride != 0) continue;
    const int64_t taps_apart = axis.stride / std::gcd(axis.stride, axis.dilation);
    return {
        .target = cell, .source = start / axis.stride, .taps = (tap - earliest) / taps_apart + 1};
  }
  return {.target = cell};
}

Segment segment_at(const Line& line, int64_t target) {
  if (line.flow == Line::backward)
    return line.axis.adaptive ? bins_holding(line.axis, target)
                              : windows_holding(line.axis, target);
  const Window window = line.axis.window(target);
  const int64_t cells = line.count == Line::padded_cells ? window.padded_count : window.count;
  const double divisor = line.count == Line::nothing || cells == 0 ? 1 : static_cast<double>(cells);
  if (line.flow == Line::in_place)
    return {.target = target, .source = target, .taps = 1, .divisor = divisor};
  return {.target = target, .source = window.first, .taps = window.count, .divisor = divisor};
}

Range sources_of(std::span<const Segment> segments, const Line& line) {
  const int64_t dilation = line.dilation();
  Range sources{line.sources(), 0};
  for (const Segment& segment : segments) {
    if (segment.taps == 0) continue;
    const int64_t last_window = segment.source + (segment.targets - 1) * segment.advance;
    sources.begin = std::min(sources.begin, segment.source);
    sources.end = std::max(sources.end, last_window + (segment.taps - 1) * dilation + 1);
  }
  return sources.end == 0 ? Range{0, 0} : sources;
}

}  // namespace

int64_t Line::dilation() const {
  if (most_taps() == 1 || axis.dilation == 1) return 1;
  return flow == forward ? axis.dilation : axis.dilation / std::gcd(axis.stride, axis.dilation);
}

int64_t Line::most_taps() const {
  if (flow == in_place) return 1;
  if (flow == forward) return covered(axis);
  if (axis.adaptive) return std::min(axis.output, ceil_div(axis.output, axis.input) + 1);
  const int64_t taps_apart = axis.stride / std::gcd(axis.stride, axis.dilation);
  return std::min(axis.output, ceil_div(axis.kernel, taps_apart));
}

double Line::overlap() const {
  const double spread = static_cast<double>(targets()) / static_cast<double>(sources());
  return static_cast<double>(most_taps()) * std::min(spread, 1.0);
}

int64_t Line::most_sources(int64_t run) const {
  if (flow == in_place) return run;
  if (axis.adaptive) return std::min(sources(), ceil_div(run * sources(), targets()) + 1);
  return std::min(sources(), flow == forward ? (run - 1) * axis.stride + axis.span()
                                             : ceil_div(run - 1 + axis.span(), axis.stride));
}

int64_t Line::most_segments(int64_t run) const {
  if (axis.adaptive) return flow == backward ? std::min(run, 2 * most_sources(run)) : run;
  return std::min(run, targets() - length(clamped(interior(), {0, targets()})) + period());
}

bool Line::is_identity() const {
  return axis.kernel == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
}

Range Line::interior() const {
  if (axis.adaptive) return {0, 0};
  if (flow == backward) {
    return {axis.span() - std::min(axis.stride, axis.span()) - axis.before,
            axis.output * axis.stride - axis.before};
  }
  return {ceil_div(axis.before, axis.stride),
          floor_div(axis.input + axis.before - axis.span(), axis.stride) + 1};
}

Table Line::table(Range range, Segment* memory) const {
  Segment* next = memory;
  const auto list_each = [&](int64_t begin, int64_t end) {
    for (int64_t target = begin; target < end; target += next++->targets) {
      *next = segment_at(*this, target);
      next->targets = std::min(next->targets, end - target);
    }
  };
  const Range regular = clamped(interior(), range);
  list_each(range.begin, regular.begin);
  for (int64_t phase = 0; phase < std::min(period(), length(regular)); ++phase, ++next) {
    *next = segment_at(*this, regular.begin + phase);
    next->targets = ceil_div(length(regular) - phase, period());
    next->advance = flow == forward ? axis.stride : 1;
  }
  list_each(regular.end, range.end);

  const std::span segments(memory, next);
  const Range reach = sources_of(segments, *this);
  for (Segment& segment : segments) {
    segment.target -= range.begin;
    segment.source -= reach.begin;
    // An empty window may lie anywhere in the padding, and its address could overflow.
    if (segment.taps == 0) segment.source = 0;
    if (segment.taps == 0 || segment.targets == 1) segment.advance = 0;
  }
  return {range, reach, segments};
}

}  // namespace tarn::simd
