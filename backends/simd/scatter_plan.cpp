#include <cmath>

#include "backends/simd/scatter.hpp"

namespace tarn::simd {
namespace {

/// Tile sizes in elements: for the first-level cache, for the second, and the most.
constexpr int64_t small_scatter = 4096;
constexpr int64_t cached_tile = 32768;
constexpr int64_t largest_tile = int64_t{4} << 20;
constexpr int64_t channel_step = 64;
constexpr int64_t few_tiles = 4;

}  // namespace

Scatter::Scatter(const PoolBackward& op, Targets targets)
    : pool(op.forward), factor(op.factor), moves(targets.front().moves) {
  double terms = 1;
  for (const Axis& axis : pool.pooling.axes)
    terms *= static_cast<double>(Line{axis, Line::backward}.most_taps());
  sum_dtype =
      pool.x.dtype != DType::f64 && fits_f32(terms, std::sqrt(terms)) ? DType::f32 : DType::f64;
  in_place = sum_dtype == pool.x.dtype;
  choose_tile();
  pitch = in_place ? inner : tile_channels;
  if (pool.winners == Winners::saved && inner <= 16) origins_per_window = inner;

  for (int64_t byte = 0; code.dtype == DType::u8 && byte <= code.largest(); ++byte) {
    for (int i = 0; i < 3; ++i)
      distances[byte] += byte / code.weights[i] % code.taps[i] * code.steps[i] * pitch;
  }
  const int64_t tiles =
      ceil_div(outer, tile_planes) * ceil_div(cells, tile_cells) * ceil_div(inner, tile_channels);
  team = Team(tiles, pool.x.shape.elements() + pool.y().shape.elements(), lay_out_scratch());
}

void Scatter::choose_tile() {
  // Windows that straddle two tiles are visited for each. So the outermost axis is cut between
  // windows where they do not overlap, and several windows apart where they do.
  int64_t unit = 1;
  int64_t least = 1;
  for (int i = 2; i >= 0; --i) {
    const Axis& axis = pool.pooling.axes[i];
    if (axis.input == 1) continue;
    const bool apart = !axis.adaptive && axis.span() <= axis.stride && axis.before == 0;
    const int64_t window = code.pitches[i] * std::min(axis.span(), axis.input);
    unit = code.pitches[i] * (axis.is_whole() ? 1 : std::min(axis.stride, axis.input));
    // Deeper tiles waste less, as long as there are enough of them and they are not huge.
    const int64_t wanted = std::min(outer * cells / (2 * few_tiles), largest_tile / 16);
    least = apart ? unit : std::clamp(wanted, 2 * window, 8 * window);
  }
  const int64_t parts = std::max<int64_t>(cells / std::max(least, cached_tile / inner), 1);
  tile_cells = std::min({round_up(ceil_div(cells, parts), unit), cells,
                         largest_tile / std::min(inner, channel_step)});

  if (!in_place || outer * ceil_div(cells, tile_cells) < few_tiles) {
    const int64_t cached = cached_tile / tile_cells / channel_step * channel_step;
    tile_channels = std::min(std::clamp(cached, channel_step, 8 * channel_step), inner);
  }
  if (tile_cells == cells && tile_channels == inner)
    tile_planes = std::clamp<int64_t>(small_scatter / (cells * inner), 1, outer);
}

int64_t Scatter::lay_out_scratch() {
  ScratchLayout layout;
  if (!in_place) layout.add<std::byte>(tile_planes * tile_cells * pitch * size_of(sum_dtype));

  batch_windows = std::clamp<int64_t>(small_scatter / tile_channels, 1,
                                      tile_planes * pool.pooling.output_cells());
  origins_at = layout.add<int64_t>(batch_windows * origins_per_window);
  if (pool.winners != Winners::saved) extents_at = layout.add<WindowExtent>(batch_windows);
  if (size_of(pool.x.dtype) == 2) gradients_at = layout.add<float>(batch_windows * tile_channels);
  return layout.bytes;
}

}  // namespace tarn::simd
