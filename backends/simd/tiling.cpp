// Picks the tile of a job, and lays out its scratch.

#include "backends/simd/job.hpp"

namespace tarn::simd {
namespace {

/// Enough cells to make light of the work between tiles.
constexpr int64_t small_tile = 16384;
/// Scratch that stays in the second-level cache.
constexpr int64_t cached_scratch = int64_t{384} << 10;
constexpr int64_t most_scratch = int64_t{64} << 20;
/// Shorter runs of memory are slow to fetch.
constexpr int64_t least_run = 1024;
constexpr int64_t least_channels = 64;
/// A larger band would push the current one out of the second-level cache.
constexpr int64_t largest_band = 65536;

Extents sources_of(const Task& task, const Extents& tile) {
  Extents sources{};
  for (int dim = 0; dim <= inner_dim; ++dim) sources[dim] = task.lines[dim].most_sources(tile[dim]);
  return sources;
}

Workspace lay_out(const Job& job, const Extents& tile) {
  const Task& task = job.task;
  const int64_t group = most_unroll * job.targets.front().lanes;
  const Extents sources = sources_of(task, tile);
  ScratchLayout layout;
  Workspace workspace;
  Extents extents = sources;
  std::array<int64_t, 2> cells{};
  int64_t partials = 0;
  for (std::size_t i = 0; i < job.steps.size(); ++i) {
    const Step& step = job.steps[i];
    const Line& line = task.lines[step.dim];
    if (step.kind == Step::pool) extents[step.dim] = tile[step.dim];
    if (step.kind == Step::divide)
      workspace.divisors[step.dim] =
          layout.add<Segment>(line.divisors().most_segments(sources[step.dim]));
    if (step.method == Method::slide) partials = std::max(partials, line.most_taps() * group);
    if (step.method == Method::stream)
      partials = std::max(partials, product(std::span(extents).subspan(step.dim + 1)) + group);
    if (i + 1 < job.steps.size()) cells[i % 2] = std::max(cells[i % 2], product(extents));
  }
  const int64_t real_bytes = size_of(job.real());
  if (task.entry.kind != Conversion::none)
    workspace.entered = layout.add<std::byte>(product(sources) * real_bytes);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    workspace.values[i] = layout.add<std::byte>(cells[i] * real_bytes);
    if (task.merge == Merge::argmax) workspace.winners[i] = layout.add<std::uint32_t>(cells[i]);
  }
  workspace.partials = layout.add<std::byte>(partials * widest_partial_bytes);
  for (int dim = 1; dim < inner_dim; ++dim)
    workspace.segments[dim] = layout.add<Segment>(task.lines[dim].most_segments(tile[dim]));
  workspace.bytes = layout.bytes;
  return workspace;
}

/// The outermost dimension that is pooled in a transposed tile, or 0.
int rotated_dim(const Job& job) {
  const auto step = std::ranges::find(job.steps, Step::rotate, &Step::kind);
  return step == job.steps.end() ? 0 : step->dim;
}

/// The smallest tile that wastes little.
Extents least_tile(const Job& job) {
  const Task& task = job.task;
  const Extents whole = task.targets();
  Extents least{1, 1, 1, 1, least_channels};

  // The sources that neighbouring tiles share go through the earlier steps once for each.
  for (const Step& step : job.steps) {
    if (step.kind != Step::pool || (&step == job.steps.data() && step.method != Method::slide))
      continue;
    const Line& line = task.lines[step.dim];
    const double shared = line.overlap() * static_cast<double>(line.dilation()) - 1;
    least[step.dim] =
        static_cast<int64_t>(std::clamp(4 * shared, 1.0, static_cast<double>(whole[step.dim])));
  }
  const Line& width = task.lines[width_dim];
  least[width_dim] = std::max(
      least[width_dim], least_run / whole[inner_dim] / ceil_div(width.sources(), width.targets()));

  // A transposed tile needs rows for its lanes. They are sources unless they were pooled before.
  int64_t rows = most_unroll * job.targets.front().lanes;
  const Extents extents = job.steps.front().kind == Step::rotate ? task.sources() : whole;
  for (int dim = rotated_dim(job) - 1; dim >= 0; rows = ceil_div(rows, extents[dim--]))
    least[dim] = std::max(least[dim], ceil_div(rows * whole[dim], extents[dim]));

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

Extents best_tile(const Job& job) {
  const int64_t group = most_unroll * job.targets.front().lanes;
  const Extents whole = job.task.targets();
  const Extents least = least_tile(job);
  const auto is_small = [&](const Extents& tile) {
    return std::max(product(sources_of(job.task, tile)), product(tile)) <= small_tile;
  };
  const auto scratch_within = [&](int64_t bytes) {
    return [&job, bytes](const Extents& tile) { return lay_out(job, tile).bytes <= bytes; };
  };

  Extents tile = whole;
  for (int dim = 0; dim < inner_dim; ++dim) {
    shrink(tile, dim, least[dim], is_small);
    if (tile[dim] == whole[dim]) continue;
    // Even parts, unless this dimension supplies the lanes. Then it is an odd number of groups of
    // vectors, so that transposed rows fall in different sets of the cache.
    const bool has_lanes = dim == rotated_dim(job) - 1 && tile[dim] >= group;
    if (has_lanes) tile[dim] = ((tile[dim] / group - 1) | 1) * group;
    if (!has_lanes && dim > 0) tile[dim] = ceil_div(whole[dim], whole[dim] / tile[dim]);
  }
  // Channels are split last, because that breaks up runs of memory.
  shrink(tile, inner_dim, least[inner_dim], scratch_within(cached_scratch));
  if (tile_count(whole, tile) == 1 && whole[inner_dim] >= 2 * least_channels)
    tile[inner_dim] = std::min(whole[inner_dim] / 2, least_run);
  tile[inner_dim] = std::min(whole[inner_dim], round_up(tile[inner_dim], group));

  for (const int dim : {outer_dim, inner_dim, 1, 2, width_dim})
    shrink(tile, dim, dim == inner_dim ? group : 1, scratch_within(most_scratch));
  return tile;
}

/// The band in a tensor of `extents`, of which a tile covers `part`.
Band band_of(const Job& job, const Extents& extents, const Extents& part) {
  int dim = 0;
  while (dim < inner_dim && part[dim] == 1) ++dim;
  const int64_t bands = ceil_div(job.task.lines[dim].targets(), job.tile[dim]);
  const int64_t depth = dim == outer_dim ? part[dim] : ceil_div(extents[dim], bands);
  const int64_t elements = depth * product(std::span(extents).subspan(dim + 1));
  return {dim, elements <= largest_band ? elements : 0};
}

}  // namespace

bool choose_tile(Job& job) {
  const Extents sources = job.task.sources();
  const Extents targets = job.task.targets();
  job.tile = best_tile(job);
  job.source_band = band_of(job, sources, sources_of(job.task, job.tile));
  job.target_band = band_of(job, targets, job.tile);
  job.workspace = lay_out(job, job.tile);
  job.team =
      Team(tile_count(targets, job.tile), product(sources) + product(targets), job.workspace.bytes);
  return job.workspace.bytes <= most_scratch;
}

}  // namespace tarn::simd
