#include "backends/simd/stencil.hpp"

#include <cmath>
#include <map>

#include "backends/simd/job.hpp"

namespace tarn::simd {
namespace {

using Side = Stencil::Side;

/// Larger tables would crowd the data out of the cache.
constexpr double most_table_entries = 1 << 17;
constexpr double most_window_taps = 128;
/// Times the count of a window, f32 still holds it exactly.
constexpr double most_divisor = 1 << 16;
/// About what the last cache holds.
constexpr int64_t cached_bytes = 32'000'000;
constexpr int64_t tile_elements = 8192;

bool sums_winners(const Task& task) {
  return task.merge == Merge::argmax && task.lines[width_dim].flow == Line::backward;
}

bool has_avx512(const Stencil& stencil) {
  return stencil.kernels->lanes * size_of(stencil.kernels->real) == 64;
}

/// A result shares the cache with its sources, and then with a result at least as large.
bool outgrows_cache(const Task& task, DType real) {
  const int64_t targets = product(task.targets());
  return targets + std::max(product(task.sources()), targets) >= cached_bytes / size_of(real);
}

/// Whether the tables can describe the task at all.
bool fits_tables(const Task& task) {
  const auto taps = [&](int dim) { return static_cast<double>(task.lines[dim].most_taps()); };
  const auto entries = [&](int dim) {
    return taps(dim) * static_cast<double>(task.lines[dim].targets());
  };
  const double window = task.taps();
  // Each row of a window can be summed by itself.
  const double chain = sums_winners(task) ? window : taps(1) * taps(2) + taps(width_dim) - 1;
  const auto divides_sources = [](const Line& line) {
    return line.flow == Line::backward && line.count != Line::nothing;
  };
  const int64_t plane =
      std::max(product(task.sources()), product(task.targets())) / task.lines[outer_dim].sources();
  return task.factor == 0 && task.divisor <= most_divisor && plane < int64_t{1} << 30 &&
         window <= most_window_taps &&
         entries(1) * entries(2) + entries(width_dim) <= most_table_entries &&
         (fits_f32(chain, std::sqrt(window)) ||
          (task.merge != Merge::sum && !sums_winners(task))) &&
         std::ranges::none_of(task.lines, divides_sources);
}

/// `pitch` is the elements from one source to the next.
Side side_of(const Task& task, int dim, int64_t pitch) {
  const Line& line = task.lines[dim];
  std::vector<Segment> memory(line.most_segments(line.targets()));
  const Table table = line.table({0, line.targets()}, memory.data());
  Side side{std::vector<Stencil::Target>(line.targets()), {}};
  each_window(table, line.period(), [&](int64_t target, int64_t source, const Segment& segment) {
    const int64_t first = table.sources.begin + source;
    side.targets[target] = {static_cast<std::int32_t>(side.taps.size()),
                            static_cast<std::int32_t>(segment.taps),
                            static_cast<float>(segment.divisor),
                            static_cast<std::uint32_t>(first * task.index_pitches[dim])};
    if (line.period() == 1) {
      const int64_t before = target - segment.target;
      side.targets[target].alike = static_cast<std::int32_t>(segment.targets - before);
      side.targets[target].step = static_cast<std::int32_t>(segment.advance * pitch);
    }
    for (int64_t t = 0; t < segment.taps; ++t) {
      const int64_t cell = first + t * line.dilation();
      // Going backward, the source is a window, and the target is one of its taps.
      const int64_t tap = line.flow == Line::forward
                              ? t
                              : (target - line.axis.window(cell).first) / line.axis.dilation;
      side.taps.push_back({static_cast<std::int32_t>(cell * pitch),
                           static_cast<std::uint32_t>(tap * task.weights[dim])});
    }
  });
  std::int32_t newest = -1;
  for (const Stencil::Target& target : side.targets) {
    for (Stencil::Tap& tap : std::span(side.taps).subspan(target.first_tap, target.tap_count)) {
      tap.is_fresh = tap.offset > newest;
      newest = std::max(newest, tap.offset);
    }
  }
  return side;
}

/// Each target of `outer` with each of `inner`.
Side crossed(const Side& outer, const Side& inner, float divisor) {
  Side both{{}, {}};
  for (const Stencil::Target& a : outer.targets) {
    for (const Stencil::Target& b : inner.targets) {
      both.targets.push_back({static_cast<std::int32_t>(both.taps.size()),
                              a.tap_count * b.tap_count, divisor * a.divisor * b.divisor,
                              a.origin + b.origin});
      for (const Stencil::Tap& early : outer.taps_of(a)) {
        for (const Stencil::Tap& late : inner.taps_of(b))
          both.taps.push_back({early.offset + late.offset, early.position + late.position,
                               early.is_fresh && late.is_fresh});
      }
    }
  }
  return both;
}

/// The elements of a row of sources that one element of a row of targets reads.
std::optional<Range> reach_of(const Stencil& stencil, int64_t element) {
  const auto taps = stencil.columns.taps_of(stencil.columns.targets[element / stencil.channels]);
  const int64_t channel = element % stencil.channels;
  if (taps.empty()) return std::nullopt;
  return Range{taps.front().offset + channel, taps.back().offset + channel + 1};
}

std::vector<std::int32_t> table_of(const Stencil& stencil, const Stencil::Chunk& chunk) {
  const int64_t lanes = stencil.kernels->lanes;
  std::vector<std::int32_t> table((1 + 2 * stencil.chunk_taps) * lanes);
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const int64_t element = chunk.target + std::min<int64_t>(lane, chunk.count - 1);
    const Stencil::Target& column = stencil.columns.targets[element / stencil.channels];
    const auto taps = stencil.columns.taps_of(column);
    table[lane] = stencil.merge == Merge::sum ? static_cast<std::int32_t>(column.divisor)
                                              : static_cast<std::int32_t>(column.origin);
    for (int64_t t = 0; t < stencil.chunk_taps; ++t) {
      std::int32_t& pick = table[(1 + 2 * t) * lanes + lane];
      std::int32_t& position = table[(2 + 2 * t) * lanes + lane];
      pick = position = std::numeric_limits<std::int32_t>::min();
      // A maximum takes its last tap again, which cannot win.
      if (t >= column.tap_count && stencil.merge == Merge::sum) continue;
      const Stencil::Tap& tap = taps[std::min<int64_t>(t, column.tap_count - 1)];
      pick = static_cast<std::int32_t>(tap.offset + element % stencil.channels - chunk.source);
      position = static_cast<std::int32_t>(tap.position);
    }
  }
  return table;
}

/// Cuts a row of targets into the longest chunks that read so many vectors, if all fit.
bool cut_into_chunks(Stencil& stencil, int64_t vectors) {
  const int64_t lanes = stencil.kernels->lanes;
  stencil.chunk_vectors = vectors;
  stencil.chunks.clear();
  for (int64_t first = 0, end = 0; first < stencil.target_row; first = end) {
    std::optional<Range> read;
    for (; end < std::min(first + lanes, stencil.target_row); ++end) {
      const std::optional<Range> own = reach_of(stencil, end);
      if (!own) continue;
      const Range earlier = read.value_or(*own);
      const Range both{std::min(earlier.begin, own->begin), std::max(earlier.end, own->end)};
      if (length(both) > vectors * lanes) break;
      read = both;
    }
    if (end == first) return false;
    stencil.chunks.push_back({static_cast<std::int32_t>(read.value_or(Range{}).begin),
                              static_cast<std::int32_t>(first),
                              static_cast<std::int32_t>(end - first), 0});
  }
  return true;
}

/// Chunks away from the ends mostly have one of a few tables.
void add_tables(Stencil& stencil) {
  std::map<std::vector<std::int32_t>, std::int32_t> known;
  for (Stencil::Chunk& chunk : stencil.chunks) {
    const auto [entry, is_new] = known.try_emplace(
        table_of(stencil, chunk), static_cast<std::int32_t>(stencil.tables.size()));
    if (is_new)
      stencil.tables.insert(stencil.tables.end(), entry->first.begin(), entry->first.end());
    chunk.table = entry->second;
  }
}

/// About how many vector instructions a plane takes.
double work_of(const Stencil& stencil) {
  const auto rows = static_cast<double>(stencil.rows.targets.size());
  const auto row_taps = static_cast<double>(stencil.rows.taps.size());
  const bool is_ordered = stencil.merge == Merge::argmax || stencil.sums_winners;
  const double merging = is_ordered ? 4 : stencil.merge == Merge::max ? 2 : 1;
  const int64_t lanes = stencil.kernels->lanes;
  if (stencil.chunks.empty()) {
    const auto vectors = static_cast<double>(ceil_div(stencil.channels, lanes));
    return vectors * merging * row_taps * static_cast<double>(stencil.columns.taps.size());
  }
  constexpr double storing = 6;
  const auto vectors = static_cast<double>(stencil.chunk_vectors);
  // Only AVX-512 picks from two vectors in one instruction.
  const double picking =
      (vectors == 1 || has_avx512(stencil) ? 1 : 3) * (stencil.sums_winners ? 2 : 1);
  const double across = static_cast<double>(stencil.chunk_taps) * (picking + merging);
  return static_cast<double>(stencil.chunks.size()) *
         (is_ordered ? row_taps * (vectors + across) + rows * storing
                     : row_taps * vectors * merging + rows * (across + storing));
}

/// The same for what would run instead, as measured.
double work_otherwise(const Stencil& stencil) {
  const auto sources = static_cast<double>(stencil.source_plane);
  const auto targets = static_cast<double>(std::ssize(stencil.rows.targets) * stencil.target_row);
  const bool picks = !stencil.chunks.empty();
  if (stencil.sums_winners) return (picks ? 6 : 3) * sources + targets / 2;
  const double each = stencil.merge == Merge::argmax ? (picks ? 36 : 30)
                      : stencil.merge == Merge::max  ? (picks ? 18 : 10)
                                                     : (picks ? 12 : 6);
  // Transposing gains less from wide vectors than picking does.
  const auto lanes = static_cast<double>(stencil.kernels->lanes);
  return each * (sources + targets) / (picks ? (lanes + 16) / 2 : lanes);
}

/// Without AVX-512, picking lanes is so slow that jobs and scatters win in these cases.
bool picks_too_slowly(const Stencil& stencil, const Task& task, Targets targets) {
  if (stencil.chunks.empty() || has_avx512(stencil)) return false;
  if (stencil.sums_winners) {
    // A scatter lists the windows of a small plane only once.
    const bool is_small = std::ssize(stencil.rows.targets) * stencil.target_row <= 4096;
    return is_small && work_of(stencil) > 6 * static_cast<double>(stencil.source_plane);
  }
  const std::optional<Jobs> jobs = Jobs::of(task, targets);
  const std::string rival = jobs ? jobs->name() : "";
  if (stencil.merge != Merge::argmax) return rival == "shifted" && stencil.target_row > 64;
  return rival == "shifted" || (rival == "rows" && stencil.chunk_taps > 3);
}

/// With chunks of one vector or of two, whichever is less work.
bool choose_chunks(Stencil& stencil) {
  for (const Stencil::Target& column : stencil.columns.targets) {
    stencil.chunk_taps = std::max<int64_t>({stencil.chunk_taps, column.tap_count, 1});
    stencil.divisors_vary |= column.divisor != 1;
  }
  const double with_one = cut_into_chunks(stencil, 1) ? work_of(stencil) : HUGE_VAL;
  return cut_into_chunks(stencil, 2) &&
         (work_of(stencil) < with_one || cut_into_chunks(stencil, 1));
}

/// The first chunk of the tensor, in memory order, that loads past its end, or else their count.
int64_t first_overreaching(const Stencil& stencil) {
  const int64_t run = 2 * stencil.kernels->lanes;
  const int64_t in_row = std::ssize(stencil.chunks);
  const int64_t in_plane = std::ssize(stencil.rows.targets) * in_row;
  const int64_t first_plane =
      std::max<int64_t>(0, stencil.planes - 1 - ceil_div(run, stencil.source_plane));
  for (int64_t tile = first_plane * in_plane; tile < stencil.planes * in_plane; tile += in_row) {
    const auto taps = stencil.rows.taps_of(stencil.rows.targets[tile % in_plane / in_row]);
    const int64_t left = (stencil.planes - tile / in_plane) * stencil.source_plane;
    for (int64_t i = 0; i < in_row && !taps.empty(); ++i) {
      if (taps.back().offset + stencil.chunks[i].source + run > left) return tile + i;
    }
  }
  return stencil.planes * in_plane;
}

/// A width that is not pooled is so many more channels.
Task with_width_as_channels(Task task) {
  Line& width = task.lines[width_dim];
  if (!width.is_identity() || task.index_pitches != Extents{}) return task;
  task.lines[inner_dim] = Line{Axis::idle(width.sources() * task.lines[inner_dim].sources())};
  width.axis = {};
  // The height takes its place, since windows that are alike have a loop of their own along it.
  if (task.lines[2].period() == 1) {
    std::rotate(&task.lines[1], &task.lines[width_dim], &task.lines[inner_dim]);
    std::rotate(&task.weights[1], &task.weights[width_dim], &task.weights[inner_dim]);
  }
  return task;
}

bool has_empty_window(const Side& side) {
  return std::ranges::count(side.targets, 0, &Stencil::Target::tap_count) > 0;
}

/// Small windows do not make up for the second pass. AVX-512 keeps up with memory in one, unless
/// the cells that neighbours share have left the first-level cache.
bool gains_from_column_sums(const Stencil& stencil, const Task& task) {
  const Line& width = task.lines[width_dim];
  const int64_t columns = width.most_taps();
  const auto window = static_cast<int64_t>(task.taps());
  const int64_t cell_bytes = stencil.channels * size_of(stencil.kernels->real);
  const bool is_dense = width.flow == Line::forward && width.dilation() == 1 &&
                        (width.axis.adaptive || width.axis.stride <= columns) &&
                        !has_empty_window(stencil.columns);
  const bool is_large = window >= 16 && columns >= 3 && window >= 3 * columns;
  const bool rereads_far = width.overlap() > 1.2 && window * cell_bytes >= 24 << 10;
  return is_dense && is_large && columns * cell_bytes <= Stencil::column_bytes &&
         (rereads_far || !has_avx512(stencil));
}

}  // namespace

std::optional<Stencil> stencil_for(const Task& given, Targets targets) {
  const Task task = with_width_as_channels(given);
  if (targets.front().lanes == 1 || !fits_tables(task)) return std::nullopt;
  const Extents sources = task.sources();
  const int64_t channels = sources[inner_dim];
  const int64_t source_row = sources[width_dim] * channels;
  const Kernels& for_channels = fitting(targets, channels);
  Stencil stencil{.kernels = for_channels.lanes > 1 ? &for_channels : targets.data(),
                  .merge = sums_winners(task) ? Merge::sum : task.merge,
                  .sums_winners = sums_winners(task),
                  .sums_rows_apart = !fits_f32(task.taps(), std::sqrt(task.taps())),
                  .outgrows_cache = outgrows_cache(task, targets.front().real),
                  .has_phases = task.lines[width_dim].period() > 1,
                  .planes = sources[outer_dim],
                  .channels = channels,
                  .source_plane = sources[1] * sources[2] * source_row,
                  .target_row = task.targets()[width_dim] * channels,
                  .rows = crossed(side_of(task, 1, sources[2] * source_row),
                                  side_of(task, 2, source_row), static_cast<float>(task.divisor)),
                  .columns = side_of(task, width_dim, channels)};
  if (stencil.merge != Merge::sum &&
      (has_empty_window(stencil.rows) || has_empty_window(stencil.columns)))
    return std::nullopt;
  // A job fills a row that has one source with plain stores.
  if (for_channels.lanes == 1 && (source_row == 1 || !choose_chunks(stencil))) return std::nullopt;
  if (work_of(stencil) > work_otherwise(stencil) || picks_too_slowly(stencil, task, targets))
    return std::nullopt;
  add_tables(stencil);
  stencil.sums_columns_first = gains_from_column_sums(stencil, task);

  const int64_t width =
      stencil.chunks.empty() ? std::ssize(stencil.columns.targets) : std::ssize(stencil.chunks);
  const int64_t row = std::max(source_row, stencil.target_row);
  stencil.tile_width = stencil.chunks.empty() ? ceil_div(width, ceil_div(row, tile_elements)) : 1;
  const int64_t rows = stencil.planes * std::ssize(stencil.rows.targets);
  stencil.team = Team(rows * ceil_div(width, stencil.tile_width),
                      product(sources) + product(task.targets()), 0);
  if (!stencil.chunks.empty()) stencil.first_overreaching_tile = first_overreaching(stencil);
  return stencil;
}

int64_t Stencil::first_tile_near_end(Range tiles) const {
  int64_t first = tiles.end;
  for (int64_t stored = 0; first > tiles.begin && stored < kernels->lanes;)
    stored += chunks[--first % chunks.size()].count;
  return std::max(tiles.begin, std::min(first, first_overreaching_tile));
}

void Stencil::run(const Cells& from, const Cells& to) const {
  team.run(nullptr, [&](Range tiles, std::byte*) { kernels->apply(*this, from, to, tiles); });
}

}  // namespace tarn::simd
