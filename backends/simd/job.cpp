#include "backends/simd/job.hpp"

namespace tarn::simd {
namespace {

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
  /// Leaves out the dimensions in `skipped`.
  Nest(const View& from, const View& to, Range skipped = {}) {
    for (int i = 0; i <= inner_dim; ++i) {
      const int dim = from.rotation == to.rotation ? from.dim_at(i) : i;
      if (to.extents[dim] == 1 || (dim >= skipped.begin && dim < skipped.end)) continue;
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

/// One thread's share of a job.
class Worker {
 public:
  Worker(const Job& job, std::byte* scratch) : job_(job), task_(job.task), scratch_(scratch) {}

  void run(Range tiles, const View& source, const View& target) {
    Extents begin{};
    int64_t rest = tiles.begin;
    for (int dim = inner_dim; dim >= 0; --dim) {
      const int64_t count = ceil_div(target.extents[dim], job_.tile[dim]);
      begin[dim] = rest % count * job_.tile[dim];
      rest /= count;
    }
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      for (int dim = 0; dim <= inner_dim; ++dim)
        move_to(dim, {begin[dim], std::min(begin[dim] + job_.tile[dim], target.extents[dim])});
      run_steps(source.slice(tables_, &Table::sources), target.slice(tables_, &Table::targets));
      for (int dim = inner_dim; dim >= 0; --dim) {
        begin[dim] += job_.tile[dim];
        if (begin[dim] < target.extents[dim]) break;
        begin[dim] = 0;
      }
    }
  }

 private:
  void move_to(int dim, Range range) {
    Table& table = tables_[dim];
    if (table.targets.begin == range.begin && table.targets.end == range.end) return;
    const Line& line = task_.lines[dim];
    if (dim == outer_dim || dim == inner_dim) {
      table = {range, range, {}};
      return;
    }
    table = line.table(range, segments_at(job_.workspace.segments[dim]));
    if (line.flow == Line::backward && line.count != Line::nothing) {
      divisors_[dim] = Line{line.axis, Line::in_place, line.count}.table(
          table.sources, segments_at(job_.workspace.divisors[dim]));
    }
  }

  Segment* segments_at(int64_t offset) const {
    return reinterpret_cast<Segment*>(scratch_ + offset);
  }

  /// Where step `i` leaves its result for the next one.
  View intermediate(std::size_t i, const View& from) const {
    const Step& step = job_.steps[i];
    Extents extents = from.extents;
    Cells cells{{scratch_ + job_.workspace.values[i % 2], DType::f32}};
    if (step.kind == Step::pool) {
      for (int dim = step.first_dim; dim <= step.dim; ++dim)
        extents[dim] = length(tables_[dim].targets);
    }
    if (step.merge == Merge::argmax || from.cells.winners.data != nullptr)
      cells.winners = {scratch_ + job_.workspace.winners[i % 2], DType::i32};
    return {cells, extents, step.kind == Step::rotate ? step.dim : from.rotation};
  }

  void run_steps(View from, const View& target) const {
    const std::size_t last = job_.steps.size() - 1;
    for (std::size_t i = 0; i <= last; ++i) {
      const Step& step = job_.steps[i];
      const View to = i == last ? target : intermediate(i, from);
      if (product(to.extents) == 0) {
        // Every window of this tile lies in the padding of a later step.
      } else if (step.kind == Step::rotate) {
        rotate(from, to);
      } else if (step.kind == Step::blend) {
        blend(from, to);
      } else {
        pool(step, from, to, step.divides ? task_.divisor : 1);
      }
      from = to;
    }
    if (task_.index_pitches != Extents{}) {
      target.cells.winners.dtype == DType::i32 ? make_indices<std::int32_t>(target)
                                               : make_indices<int64_t>(target);
    }
  }

  void rotate(const View& from, const View& to) const {
    Nest nest(from, to);
    const Loop columns = nest.take([](const Loop& loop) { return loop.from == 1; });
    const Loop rows = nest.take([](const Loop& loop) { return loop.to == 1; });
    const auto transpose = job_.targets.front().transpose;
    nest.each([&](int64_t source, int64_t target) {
      transpose(from.cells.values + source, to.cells.values + target, rows, columns);
      if (from.cells.winners.data != nullptr)
        transpose(from.cells.winners + source, to.cells.winners + target, rows, columns);
    });
  }

  void blend(const View& from, const View& to) const {
    Nest nest(from, to);
    const int64_t run = nest.take_run();
    nest.each([&](int64_t source, int64_t target) {
      job_.targets.front().blend(from.cells.values + source, to.cells.values + target, run,
                                 task_.factor);
    });
  }

  void pool(const Step& step, const View& from, const View& to, float divisor) const {
    const bool divides = step.kind == Step::divide;
    const Line& line = task_.lines[step.dim];
    Nest nest(from, to, {step.first_dim, step.dim + 1});
    std::array<Row, most_rows> rows;
    Pass pass{.from = from.cells,
              .to = to.cells,
              .lines = {},
              .from_pitch = from.strides[step.dim],
              .to_pitch = to.strides[step.dim],
              .run = nest.take_run(),
              .segments = (divides ? divisors_ : tables_)[step.dim].segments,
              .dilation = line.dilation(),
              .period = divides ? 1 : line.period(),
              .rows = std::span(rows).first(1),
              .weight = static_cast<std::uint32_t>(task_.weights[step.dim]),
              .divisor = divisor,
              .scratch = scratch_ + job_.workspace.partials};
    if (step.first_dim == step.dim) pass.lines = nest.take([](const Loop&) { return true; });
    nest.each([&](int64_t source, int64_t target) {
      pass.from = from.cells + source;
      pass.to = to.cells + target;
      pool_rows(step, step.first_dim, pass, from, to);
    });
  }

  /// Goes through the windows of the dimensions from `dim` on, and collects their rows.
  void pool_rows(const Step& step, int dim, const Pass& pass, const View& from,
                 const View& to) const {
    if (dim == step.dim) return launch(step, pass);
    const Line& line = task_.lines[dim];
    const int64_t tap_step = line.dilation() * from.strides[dim];
    std::array<Row, most_rows> rows;
    Pass part = pass;
    each_window(
        tables_[dim], line.period(), [&](int64_t target, int64_t source, const Segment& segment) {
          std::size_t count = 0;
          for (const Row& row : pass.rows) {
            for (int64_t t = 0; t < segment.taps; ++t) {
              rows[count++] = {row.offset + t * tap_step,
                               static_cast<std::uint32_t>(row.position + t * task_.weights[dim])};
            }
          }
          part.rows = std::span(rows).first(count);
          part.from = pass.from + source * from.strides[dim];
          part.to = pass.to + target * to.strides[dim];
          part.divisor = pass.divisor * segment.divisor;
          pool_rows(step, dim + 1, part, from, to);
        });
  }

  void launch(const Step& step, const Pass& pass) const {
    const Kernels& widest = job_.targets.front();
    if (pass.run >= widest.lanes || step.method == Method::reduce || step.method == Method::spread)
      return widest.pool(step.method, step.merge, pass);
    const Kernels& narrow = fitting(job_.targets, pass.run);
    if (step.method != Method::fold || narrow.lanes > 1)
      return narrow.pool(step.method, step.merge, pass);
    // Windows one cell apart make a longer run together.
    Pass part = pass;
    for (const Segment& segment : pass.segments) {
      const bool joined =
          segment.advance * pass.from_pitch == pass.run && pass.period * pass.to_pitch == pass.run;
      part.segments = {&segment, 1};
      fitting(job_.targets, joined ? segment.targets * pass.run : 1)
          .pool(step.method, step.merge, part);
    }
  }

  /// Adds to each position the index of its window's first cell; an empty window gets -1.
  template <class Index>
  void make_indices(const View& view, int dim = 0, int64_t at = 0, int64_t origin = 0) const {
    if (dim == outer_dim) {
      for (int64_t i = 0; i < view.extents[dim]; ++i)
        make_indices<Index>(view, 1, i * view.strides[dim]);
      return;
    }
    const int64_t first_source = tables_[dim].sources.begin;
    const int64_t pitch = task_.index_pitches[dim];
    const int64_t stride = view.strides[dim];
    const int64_t inner = view.extents[inner_dim];
    auto* indices = static_cast<Index*>(view.cells.winners.data);
    each_window(tables_[dim], 1, [&](int64_t target, int64_t source, const Segment& segment) {
      const int64_t place = at + target * stride;
      const int64_t first =
          origin < 0 || segment.taps == 0 ? -1 : origin + (first_source + source) * pitch;
      if (dim + 1 < inner_dim) return make_indices<Index>(view, dim + 1, place, first);
      for (int64_t i = place; i < place + inner; ++i)
        indices[i] = static_cast<Index>(first < 0 ? -1 : indices[i] + first);
    });
  }

  const Job& job_;
  const Task& task_;
  std::byte* scratch_;
  std::array<Table, 5> tables_{};
  std::array<Table, 5> divisors_{};
};

}  // namespace

Extents Task::sources() const {
  Extents extents{};
  std::ranges::transform(lines, extents.begin(), &Line::sources);
  return extents;
}

Extents Task::targets() const {
  Extents extents{};
  std::ranges::transform(lines, extents.begin(), &Line::targets);
  return extents;
}

void Job::run(const Cells& from, const Cells& to, void* scratch) const {
  const View source(from, task.sources());
  const View target(to, task.targets());
  team.run(scratch, [&](Range tiles, std::byte* memory) {
    Worker(*this, memory).run(tiles, source, target);
  });
}

}  // namespace tarn::simd
