#include "backends/simd/scatter_windows.hpp"

namespace tarn::simd {
namespace {

void copy_moved(const int64_t* from, int64_t count, int64_t distance, int64_t* to) {
  std::transform(from, from + count, to, [=](int64_t origin) { return origin + distance; });
}

}  // namespace

WindowTable::WindowTable(const Scatter& plan, std::byte* scratch)
    : plan_(plan),
      origins_(reinterpret_cast<int64_t*>(scratch + plan.origins_at)),
      extents_(plan.pool.winners == Winners::saved
                   ? nullptr
                   : reinterpret_cast<WindowExtent*>(scratch + plan.extents_at)) {
  for (int i = 0; i < 3; ++i) interiors_[i] = Line{plan.pool.pooling.axes[i]}.interior();
}

void WindowTable::move_to(Range outputs) {
  if (same(outputs, outputs_)) return;
  outputs_ = outputs;
  reach_ = 0;
  whole_row_.reset();
  const auto& [depth, height, width] = plan_.pool.pooling.axes;
  const int64_t first_row = outputs.begin / width.output;
  const int64_t slice = first_row / height.output;
  Row row{slice / depth.output, slice % depth.output, first_row % height.output};
  for (int64_t start = first_row * width.output; start < outputs.end; start += width.output) {
    const Range columns = clamped({outputs.begin - start, outputs.end - start}, {0, width.output});
    list_row(row, columns, start + columns.begin - outputs.begin);
    if (++row.height < height.output) continue;
    row =
        row.depth + 1 < depth.output ? Row{row.plane, row.depth + 1, 0} : Row{row.plane + 1, 0, 0};
  }
}

Window WindowTable::window(int axis, int64_t output) const {
  const Axis& along = plan_.pool.pooling.axes[axis];
  if (output < interiors_[axis].begin || output >= interiors_[axis].end)
    return along.window(output);
  return {output * along.stride - along.before, along.kernel, along.kernel};
}

void WindowTable::list_row(Row row, Range columns, int64_t first) {
  const Window deep = window(0, row.depth);
  const Window high = window(1, row.height);
  const bool is_empty = deep.count == 0 || high.count == 0;
  const WinnerCode& code = plan_.code;
  const int64_t in_plane =
      is_empty ? 0 : deep.first * code.pitches[0] + high.first * code.pitches[1];
  const int64_t row_start = row.plane * plan_.cells + in_plane;
  if (!is_empty) {
    const int64_t last_row = (deep.count - 1) * code.steps[0] + (high.count - 1) * code.steps[1];
    reach_ = std::max(reach_, row_start + last_row + code.pitches[1]);
  }

  const int64_t copies = plan_.origins_per_window;
  const int64_t pitch = plan_.pitch;
  const auto list = [&](Range some) {
    for (int64_t column = some.begin; column < some.end; ++column) {
      const int64_t at = first + column - columns.begin;
      const Window wide = window(2, column);
      const bool has_cells = !is_empty && wide.count > 0;
      const int64_t origin = has_cells ? (row_start + wide.first) * pitch : nowhere;
      for (int64_t copy = 0; copy < copies; ++copy) origins_[at * copies + copy] = origin + copy;
      if (extents_ != nullptr)
        extents_[at] = {has_cells ? in_plane + wide.first : 0,
                        {deep.count, high.count, wide.count}};
    }
  };
  if (is_empty || extents_ != nullptr) return list(columns);

  // A row's origins are those of any other, moved.
  if (whole_row_) {
    const int64_t* model = origins_ + (whole_row_->first + columns.begin) * copies;
    return copy_moved(model, length(columns) * copies, (row_start - whole_row_->start) * pitch,
                      origins_ + first * copies);
  }
  if (length(columns) == plan_.pool.pooling.axes[2].output) whole_row_ = {first, row_start};

  // In the interior, each origin is a stride past that of the window before.
  const Range interior = clamped(interiors_[2], columns);
  if (length(interior) == 0) return list(columns);
  list({columns.begin, interior.begin + 1});
  list({interior.end, columns.end});
  int64_t* origins = origins_ + (first + interior.begin - columns.begin) * copies;
  const int64_t step = plan_.pool.pooling.axes[2].stride * pitch;
  // Doubling what is known makes loops that the compiler vectorises.
  for (int64_t known = 1; known < length(interior); known *= 2) {
    const int64_t count = std::min(known, length(interior) - known) * copies;
    copy_moved(origins, count, known * step, origins + known * copies);
  }
}

}  // namespace tarn::simd
