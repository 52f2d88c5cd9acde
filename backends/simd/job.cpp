#include "backends/simd/job.hpp"

#include <atomic>

#include "backends/simd/view.hpp"

namespace tarn::simd {
namespace {

/// `windows.from` is how far the origin moves from one window to the next.
template <class Index>
void add_origins(Index* indices, Loop windows, int64_t channels, int64_t origin) {
  if (windows.to == 1) {
    for (int64_t i = 0; i < windows.count; ++i)
      indices[i] += static_cast<Index>(origin + i * windows.from);
    return;
  }
  for (int64_t i = 0; i < windows.count; ++i, origin += windows.from) {
    for (Index& index : std::span(indices + i * windows.to, channels))
      index += static_cast<Index>(origin);
  }
}

/// One thread's share of a job.
class Worker {
 public:
  Worker(const Job& job, std::byte* scratch) : job_(job), task_(job.task), scratch_(scratch) {}

  bool run(Range tiles, const View& source, const View& target) {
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
      look_ahead(begin, source, target);
      const View from = entered(source.slice(tables_, &Table::sources));
      if (!run_steps(from, target.slice(tables_, &Table::targets))) return false;
      for (int dim = inner_dim; dim >= 0; --dim) {
        begin[dim] += job_.tile[dim];
        if (begin[dim] < target.extents[dim]) break;
        begin[dim] = 0;
      }
    }
    return true;
  }

 private:
  /// At the start of a band, aims at the memory after it, at the pace that would have suited the
  /// last one.
  void look_ahead(const Extents& begin, const View& source, const View& target) {
    const auto aim = [&](const Band& band, const View& view, Range Table::* side, Cursor& cursor,
                         std::uintptr_t& start) {
      if (std::any_of(begin.begin() + band.dim + 1, begin.end(),
                      [](int64_t at) { return at != 0; }))
        return;
      int64_t end = (tables_[band.dim].*side).end * view.strides[band.dim];
      for (int dim = 0; dim < band.dim; ++dim)
        end += (tables_[dim].*side).begin * view.strides[dim];
      const int64_t bytes = band.elements * size_of(view.cells.values.dtype);
      const auto ticks =
          static_cast<int64_t>(cursor.step == 0 ? 0 : (cursor.address - start) / cursor.step);
      cursor = cursor_at(view.cells.values + end,
                         ticks == 0 ? std::min<int64_t>(bytes, 32) : ceil_div(bytes, ticks));
      start = cursor.address;
    };
    aim(job_.source_band, source, &Table::sources, ahead_.from, band_starts_[0]);
    aim(job_.target_band, target, &Table::targets, ahead_.to, band_starts_[1]);
  }

  void move_to(int dim, Range range) {
    Table& table = tables_[dim];
    if (same(table.targets, range)) return;
    const Line& line = task_.lines[dim];
    if (dim == outer_dim || dim == inner_dim) {
      table = {range, range, {}};
      return;
    }
    table = line.table(range, segments_at(job_.workspace.segments[dim]));
    for (const Step& step : job_.steps) {
      if (step.kind == Step::divide && step.dim == dim)
        divisors_[dim] =
            line.divisors().table(table.sources, segments_at(job_.workspace.divisors[dim]));
    }
  }

  Segment* segments_at(int64_t offset) const {
    return reinterpret_cast<Segment*>(scratch_ + offset);
  }

  /// Where step `i` leaves its result for the next one.
  View intermediate(std::size_t i, const View& from) const {
    const Step& step = job_.steps[i];
    Extents extents = from.extents;
    Cells cells{{scratch_ + job_.workspace.values[i % 2], job_.real()}};
    if (step.kind == Step::pool) extents[step.dim] = length(tables_[step.dim].targets);
    if (step.merge == Merge::argmax || from.cells.winners.data != nullptr)
      cells.winners = {scratch_ + job_.workspace.winners[i % 2], DType::i32};
    return {cells, extents, step.kind == Step::rotate ? step.dim : from.rotation};
  }

  /// The sources in a form that steps can take.
  View entered(const View& from) const {
    if (task_.entry.kind == Conversion::none) return from;
    const View to({{scratch_ + job_.workspace.entered, job_.real()}}, from.extents);
    if (product(to.extents) == 0) return to;
    Nest nest(from, to);
    const int64_t run = nest.take_run();
    nest.each([&](int64_t source, int64_t target) {
      moves_.convert(task_.entry, from.cells.values + source, {}, to.cells.values + target, run, 0);
    });
    return to;
  }

  bool run_steps(View from, const View& target) const {
    const std::size_t last = job_.steps.size() - 1;
    for (std::size_t i = 0; i <= last; ++i) {
      const Step& step = job_.steps[i];
      const View to = i == last ? target : intermediate(i, from);
      if (product(to.extents) == 0) {
        // Every window of this tile lies in the padding of a later step.
      } else if (step.kind == Step::rotate) {
        rotate(from, to);
      } else if (step.kind == Step::leave) {
        if (!leave(from, to)) return false;
      } else {
        pool(step, from, to, step.divides ? task_.divisor : 1);
      }
      from = to;
    }
    if (task_.index_pitches != Extents{}) {
      target.cells.winners.dtype == DType::i32 ? make_indices<std::int32_t>(target)
                                               : make_indices<int64_t>(target);
    }
    return true;
  }

  void rotate(const View& from, const View& to) const {
    Nest nest(from, to);
    const Loop columns = nest.take([](const Loop& loop) { return loop.from == 1; });
    const Loop rows = nest.take([](const Loop& loop) { return loop.to == 1; });
    const auto transpose = moves_.transpose;
    nest.each([&](int64_t source, int64_t target) {
      transpose(from.cells.values + source, to.cells.values + target, rows, columns, ahead_);
      if (from.cells.winners.data != nullptr)
        transpose(from.cells.winners + source, to.cells.winners + target, rows, columns, ahead_);
    });
  }

  bool leave(const View& from, const View& to) const {
    Nest nest(from, to);
    const int64_t run = nest.take_run();
    bool is_in_range = true;
    nest.each([&](int64_t source, int64_t target) {
      const Cells results = from.cells + source;
      const Cells place = to.cells + target;
      if (task_.exit.kind == Conversion::none)
        return moves_.blend(results.values, place.values, run, task_.factor);
      const bool has_winners = results.winners.data != nullptr;
      if (has_winners) moves_.transpose(results.winners, place.winners, {run, 1, 1}, {}, ahead_);
      is_in_range &=
          moves_.convert(task_.exit, results.values, has_winners ? Array{} : place.winners,
                         place.values, run, task_.factor);
    });
    return is_in_range;
  }

  void pool(const Step& step, const View& from, const View& to, double divisor) const {
    const bool divides = step.kind == Step::divide;
    const Line& line = task_.lines[step.dim];
    Nest nest(from, to, step.dim);
    const int64_t run = nest.take_run();
    Pass pass{.from = from.cells,
              .to = to.cells,
              .lines = nest.take([](const Loop&) { return true; }),
              .from_pitch = from.strides[step.dim],
              .to_pitch = to.strides[step.dim],
              .run = run,
              .segments = (divides ? divisors_ : tables_)[step.dim].segments,
              .dilation = line.dilation(),
              .period = divides ? 1 : line.period(),
              .weight = static_cast<std::uint32_t>(task_.weights[step.dim]),
              .divisor = divisor,
              .scratch = scratch_ + job_.workspace.partials,
              .ahead = &ahead_};
    // A run too short for any vector goes to the widest kernels, which can look for longer ones.
    const Kernels& fits = fitting(job_.targets, run);
    const bool needs_run = step.method == Method::slide || step.method == Method::stream;
    const Kernels& kernels = fits.lanes > 1 || needs_run ? fits : job_.targets.front();
    nest.each([&](int64_t source, int64_t target) {
      pass.from = from.cells + source;
      pass.to = to.cells + target;
      kernels.pool(step.method, step.merge, pass);
    });
  }

  /// Adds to each position the index of its window's first cell; an empty window gets -1.
  template <class Index>
  void make_indices(const View& view) const {
    const auto origin = [&](int dim, int64_t source) {
      return (tables_[dim].sources.begin + source) * task_.index_pitches[dim];
    };
    for (int64_t plane = 0; plane < view.extents[outer_dim]; ++plane) {
      each_window(tables_[1], 1, [&](int64_t d, int64_t front, const Segment& depth) {
        each_window(tables_[2], 1, [&](int64_t h, int64_t top, const Segment& height) {
          Index* row = static_cast<Index*>(view.cells.winners.data) +
                       plane * view.strides[outer_dim] + d * view.strides[1] + h * view.strides[2];
          for (const Segment& width : tables_[width_dim].segments) {
            const bool empty = depth.taps == 0 || height.taps == 0 || width.taps == 0;
            const int64_t first =
                origin(1, front) + origin(2, top) + origin(width_dim, width.source);
            // The positions of empty windows are 0.
            add_origins(row + width.target * view.strides[width_dim],
                        {width.targets, empty ? 0 : width.advance * task_.index_pitches[width_dim],
                         view.strides[width_dim]},
                        view.extents[inner_dim], empty ? -1 : first);
          }
        });
      });
    }
  }

  const Job& job_;
  const Task& task_;
  const Moves& moves_ = *job_.targets.front().moves;
  std::byte* scratch_;
  std::array<Table, 5> tables_{};
  std::array<Table, 5> divisors_{};
  mutable Lookahead ahead_;
  std::array<std::uintptr_t, 2> band_starts_{};
};

}  // namespace

bool Job::run(const Cells& from, const Cells& to, void* scratch) const {
  const View source(from, task.sources());
  const View target(to, task.targets());
  std::atomic<bool> is_complete = true;
  team.run(scratch, [&](Range tiles, std::byte* memory) {
    if (!Worker(*this, memory).run(tiles, source, target)) is_complete = false;
  });
  return is_complete;
}

}  // namespace tarn::simd
