#pragma once

#include "backends/simd/job.hpp"

namespace tarn::simd {

/// A tile of cells in memory.
struct View {
  Cells cells;
  Extents extents;
  Extents strides{};
  /// The outermost dimension in memory. The others follow it, going round.
  int rotation = 0;

  View(const Cells& memory, const Extents& shape, int outermost = 0)
      : cells(memory), extents(shape), rotation(outermost) {
    int64_t stride = 1;
    for (int i = inner_dim; i >= 0; --i) {
      strides[dim_at(i)] = stride;
      stride *= extents[dim_at(i)];
    }
  }

  int dim_at(int place) const { return (rotation + place) % 5; }

  View slice(const std::array<Table, 5>& tables, Range Table::* side) const {
    View part = *this;
    int64_t offset = 0;
    for (int dim = 0; dim <= inner_dim; ++dim) {
      offset += (tables[dim].*side).begin * strides[dim];
      part.extents[dim] = length(tables[dim].*side);
    }
    part.cells = cells + offset;
    return part;
  }
};

/// The fewest loops that go through two views together.
class Nest {
 public:
  /// Leaves out any dimension that is `skipped`.
  Nest(const View& from, const View& to, int skipped = -1) {
    for (int i = 0; i <= inner_dim; ++i) {
      const int dim = from.rotation == to.rotation ? from.dim_at(i) : i;
      if (to.extents[dim] == 1 || dim == skipped) continue;
      Loop loop{to.extents[dim], from.strides[dim], to.strides[dim]};
      if (size_ > 0 && loops_[size_ - 1].from == loop.count * loop.from &&
          loops_[size_ - 1].to == loop.count * loop.to) {
        loop.count *= loops_[--size_].count;
      }
      loops_[size_++] = loop;
    }
  }

  /// Removes the innermost loop that is `wanted`, for a kernel to run.
  Loop take(auto wanted) {
    for (int i = size_ - 1; i >= 0; --i) {
      const Loop loop = loops_[i];
      if (!wanted(loop)) continue;
      for (--size_; i < size_; ++i) loops_[i] = loops_[i + 1];
      return loop;
    }
    return {};
  }

  int64_t take_run() {
    return take([](const Loop& loop) { return loop.from == 1 && loop.to == 1; }).count;
  }

  /// Calls `visit(from, to)` with the offsets of each turn.
  void each(const auto& visit) const {
    Extents turns{};
    int64_t from = 0;
    int64_t to = 0;
    for (int level = 0; level >= 0;) {
      visit(from, to);
      for (level = size_ - 1; level >= 0; --level) {
        const Loop& loop = loops_[level];
        from += loop.from;
        to += loop.to;
        if (++turns[level] < loop.count) break;
        from -= loop.count * loop.from;
        to -= loop.count * loop.to;
        turns[level] = 0;
      }
    }
  }

 private:
  std::array<Loop, 5> loops_;
  int size_ = 0;
};

}  // namespace tarn::simd
