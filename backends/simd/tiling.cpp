// Picks the tile of a job, and lays out its scratch.

#include "backends/simd/job.hpp"

namespace tarn::simd {
namespace {

/// Two tiles of this many cells fit the first-level cache.
constexpr int64_t small_tile = 4096;
/// Scratch that stays in the second-level cache.
constexpr int64_t cached_scratch = 256 << 10;
constexpr int64_t most_scratch = int64_t{64} << 20;
/// Shorter runs of memory are slow to fetch.
constexpr int64_t least_run = 1024;
constexpr int64_t least_channels = 64;

Extents sources_of(const Task& task, const Extents& tile) {
  Extents sources{};
  for (int dim = 0; dim <= inner_dim; ++dim) sources[dim] = task.lines[dim].most_sources(tile[dim]);
  return sources;
}

Workspace lay_out(const Job& job, const Extents& tile) {
  const Task& task = job.task;
  const Extents sources = sources_of(task, tile);
  Extents extents = sources;
  std::array<int64_t, 2> cells{};
  int64_t partials = 0;
  for (std::size_t i = 0; i < job.steps.size(); ++i) {
    const Step& step = job.steps[i];
    if (step.kind == Step::pool) {
      for (int dim = step.first_dim; dim <= step.dim; ++dim) extents[dim] = tile[dim];
    }
    const int64_t lanes = job.targets.front().lanes;
    if (step.method == Method::slide)
      partials = std::max(partials, task.lines[step.dim].most_taps() * unroll * lanes);
    if (step.method == Method::stream) partials = std::max(partials, product(extents) + lanes);
    if (i + 1 < job.steps.size()) cells[i % 2] = std::max(cells[i % 2], product(extents));
  }

  ScratchLayout layout;
  Workspace workspace;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    workspace.values[i] = layout.add(cells[i] * size_of(DType::f32));
    if (task.merge == Merge::argmax)
      workspace.winners[i] = layout.add(cells[i] * size_of(DType::i32));
  }
  workspace.partials = layout.add(partials * partial_bytes);
  for (int dim = 1; dim < inner_dim; ++dim) {
    const Line& line = task.lines[dim];
    constexpr int64_t each = sizeof(Segment);
    workspace.segments[dim] = layout.add(line.most_segments(tile[dim]) * each);
    if (line.flow == Line::backward && line.count != Line::nothing)
      workspace.divisors[dim] = layout.add(sources[dim] * each);
  }
  workspace.bytes = layout.bytes;
  return workspace;
}

/// The smallest tile that wastes little.
Extents least_tile(const Job& job) {
  const Task& task = job.task;
  const Extents whole = task.targets();
  Extents least{1, 1, 1, 1, least_channels};
  // The sources that neighbouring tiles share go through the earlier steps once for each.
  for (const Step& step : job.steps) {
    if (step.kind != Step::pool || (&step == &job.steps.front() && step.method != Method::slide))
      continue;
    for (int dim = step.first_dim; dim <= step.dim; ++dim) {
      const Line& line = task.lines[dim];
      const double windows = static_cast<double>(line.most_sources(1)) *
                             static_cast<double>(line.targets()) /
                             static_cast<double>(line.sources());
      least[dim] =
          static_cast<int64_t>(std::clamp(8 * (windows - 1), 1.0, static_cast<double>(whole[dim])));
    }
  }
  const Line& width = task.lines[inner_dim - 1];
  const int64_t shrink = ceil_div(width.sources(), width.targets());
  least[inner_dim - 1] = std::max(least[inner_dim - 1], least_run / whole[inner_dim] / shrink);

  for (const Step& step : job.steps) {
    if (step.kind != Step::rotate || step.dim == 0) continue;
    const bool planes = step.dim < inner_dim - 1 && job.name.starts_with("planes");
    int64_t rows = job.targets.front().lanes * (planes ? 1 : unroll);
    for (int dim = step.dim - 1; dim >= 0; rows = ceil_div(rows, whole[dim--]))
      least[dim] = std::max(least[dim], rows);
    if (planes) std::copy(whole.begin() + 1, whole.end(), least.begin() + 1);
  }
  for (int dim = 0; dim <= inner_dim; ++dim) least[dim] = std::min(least[dim], whole[dim]);
  return least;
}

/// Cuts `tile[dim]` down to the most that `fits`, but not below `least`.
void shrink(Extents& tile, int dim, int64_t least, auto fits) {
  if (fits(tile)) return;
  int64_t too_many = tile[dim];
  while (too_many - least > 1) {
    tile[dim] = least + (too_many - least) / 2;
    (fits(tile) ? least : too_many) = tile[dim];
  }
  tile[dim] = std::min(least, too_many);
}

int64_t tile_count(const Extents& whole, const Extents& tile) {
  int64_t tiles = 1;
  for (int dim = 0; dim <= inner_dim; ++dim) tiles *= ceil_div(whole[dim], tile[dim]);
  return tiles;
}

}  // namespace

bool choose_tile(Job& job) {
  const Task& task = job.task;
  const int64_t lanes = job.targets.front().lanes;
  const Extents whole = task.targets();
  const Extents least = least_tile(job);
  const auto cells = [&](const Extents& tile) {
    return std::max(product(sources_of(task, tile)), product(tile));
  };
  const auto scratch_within = [&](int64_t bytes) {
    return [&job, bytes](const Extents& tile) { return lay_out(job, tile).bytes <= bytes; };
  };

  Extents tile = whole;
  const int64_t most_cells = job.steps.size() == 1 ? 4 * small_tile : small_tile;
  for (int dim = 0; dim < inner_dim; ++dim) {
    shrink(tile, dim, least[dim], [&](const Extents& part) { return cells(part) <= most_cells; });
    // Even parts, so that the last is not tiny.
    if (dim > 0) tile[dim] = ceil_div(whole[dim], std::max<int64_t>(whole[dim] / tile[dim], 1));
  }
  if (job.name.starts_with("planes") && tile[0] < whole[0]) tile[0] = tile[0] / lanes * lanes;
  shrink(tile, inner_dim, least[inner_dim], scratch_within(cached_scratch));
  if (tile_count(whole, tile) == 1 && whole[inner_dim] >= 512)
    tile[inner_dim] = ceil_div(tile[inner_dim], 2);
  if (tile[inner_dim] < whole[inner_dim])
    tile[inner_dim] = std::min(whole[inner_dim], round_up(tile[inner_dim], unroll * lanes));
  for (const int dim : {0, inner_dim, 1, 2, 3})
    shrink(tile, dim, dim == inner_dim ? lanes : 1, scratch_within(most_scratch));

  job.tile = tile;
  job.workspace = lay_out(job, tile);
  job.team =
      Team(tile_count(whole, tile), product(task.sources()) + product(whole), job.workspace.bytes);
  return job.workspace.bytes <= most_scratch;
}

}  // namespace tarn::simd
