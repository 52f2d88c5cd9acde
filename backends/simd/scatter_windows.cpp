#include "backends/simd/scatter_windows.hpp"

namespace tarn::simd {

WindowTable::WindowTable(const Scatter& plan, std::byte* scratch)
    : plan_(plan),
      origins_(reinterpret_cast<int64_t*>(scratch + plan.origins_at)),
      extents_(plan.pool.winners == Winners::saved
                   ? nullptr
                   : reinterpret_cast<WindowExtent*>(scratch + plan.extents_at)) {}

void WindowTable::move_to(Range outputs) {
  if (same(outputs, outputs_)) return;
  outputs_ = outputs;
  reach_ = 0;
  const int64_t width = plan_.pool.pooling.axes[2].output;
  for (int64_t row = outputs.begin / width; row * width < outputs.end; ++row) {
    const int64_t start = row * width;
    const Range columns = clamped({outputs.begin - start, outputs.end - start}, {0, width});
    list_row(row, columns, start + columns.begin - outputs.begin);
  }
}

void WindowTable::list_row(int64_t row, Range columns, int64_t first) {
  const auto& [depth, height, width] = plan_.pool.pooling.axes;
  const int64_t plane = row / height.output / depth.output;
  const Window deep = depth.window(row / height.output % depth.output);
  const Window high = height.window(row % height.output);
  const bool is_empty = deep.count == 0 || high.count == 0;
  const WinnerCode& code = plan_.code;
  const int64_t in_plane =
      is_empty ? 0 : deep.first * code.pitches[0] + high.first * code.pitches[1];
  const int64_t row_start = plane * plan_.cells + in_plane;
  if (!is_empty) {
    const int64_t last_row = (deep.count - 1) * code.steps[0] + (high.count - 1) * code.steps[1];
    reach_ = std::max(reach_, row_start + last_row + code.pitches[1]);
  }

  const int64_t copies = plan_.origins_per_window;
  const int64_t pitch = plan_.pitch;
  const auto list = [&](int64_t column, int64_t first_cell, int64_t taps) {
    const int64_t at = first + column - columns.begin;
    const int64_t origin = is_empty || taps == 0 ? nowhere : (row_start + first_cell) * pitch;
    origins_[at * copies] = origin;
    for (int64_t copy = 1; copy < copies; ++copy) origins_[at * copies + copy] = origin + copy;
    if (extents_ != nullptr) extents_[at] = {in_plane + first_cell, {deep.count, high.count, taps}};
  };
  // Away from the ends, finding a window takes no division.
  const Range interior = clamped(Line{width}.interior(), columns);
  for (int64_t column = interior.begin; column < interior.end; ++column)
    list(column, column * width.stride - width.before, width.kernel);
  for (const Range edge :
       {Range{columns.begin, interior.begin}, Range{interior.end, columns.end}}) {
    for (int64_t column = edge.begin; column < edge.end; ++column) {
      const Window window = plan_.pool.pooling.axes[2].window(column);
      list(column, window.count == 0 ? 0 : window.first, window.count);
    }
  }
}

}  // namespace tarn::simd
