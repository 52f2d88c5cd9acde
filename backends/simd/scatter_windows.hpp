#pragma once

#include <limits>
#include <optional>

#include "backends/simd/scatter.hpp"

namespace tarn::simd {

/// A place before every tile, for what gets no gradient. A few of them add up without overflow.
inline constexpr int64_t nowhere = std::numeric_limits<int64_t>::min() / 8;

/// Where the windows of a run of outputs lie. Outputs and cells count from a tile's first plane.
class WindowTable {
 public:
  WindowTable(const Scatter& plan, std::byte* scratch);

  /// Tiles of small planes all ask for the same outputs, which then costs nothing.
  void move_to(Range outputs);

  /// The place of each window's first cell among the sums, or `nowhere`. Each has
  /// `origins_per_window` of them.
  const int64_t* origins() const { return origins_; }
  /// Only for indices.
  const WindowExtent* extents() const { return extents_; }
  /// The cell after the last row that any of them reaches.
  int64_t reach() const { return reach_; }

 private:
  struct Row {
    int64_t plane;
    int64_t depth;
    int64_t height;
  };

  /// A row's position in the table, and the first cell of its windows' first row.
  struct Listed {
    int64_t first;
    int64_t start;
  };

  Window window(int axis, int64_t output) const;
  /// Lists some `columns` of a row of outputs, from position `first` of the table on.
  void list_row(Row row, Range columns, int64_t first);

  const Scatter& plan_;
  int64_t* origins_;
  WindowExtent* extents_;
  /// The outputs along each axis whose windows can be found without a division.
  std::array<Range, 3> interiors_{};
  Range outputs_{};
  int64_t reach_ = 0;
  std::optional<Listed> whole_row_;
};

}  // namespace tarn::simd
