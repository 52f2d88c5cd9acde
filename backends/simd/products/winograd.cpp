// Each tile of the input is transformed, so that every cell of it takes one matrix product, and the
// results are transformed back. A window's depth, in 3-D, only adds terms to those products.

#include <atomic>

#include "backends/simd/products/tiled_weight.hpp"

namespace tarn::simd {
namespace {

/// A layer cut into tiles with `side` outputs each way.
struct Tiling {
  Tiling(const Layer& whole, int64_t outputs)
      : layer(whole),
        side(outputs),
        size(side + 2),
        cells(size * size),
        depth(layer.op.axes[0].kernel),
        across(ceil_div(layer.op.axes[2].output, side)),
        down(ceil_div(layer.op.axes[1].output, side)),
        tiles(layer.op.batch * layer.op.axes[0].output * down * across),
        channels(round_up(layer.op.in_channels, layer.products.lanes)),
        panels(layer.products, layer.op.out_channels, cells * depth * layer.op.in_channels) {}

  const TileLoops& loops() const {
    return side == 2 ? layer.products.tiles_of_2 : layer.products.tiles_of_4;
  }
  TiledWeight weight() const { return {layer, side}; }
  /// From cell to cell of a block's transformed tiles. The gap spreads them over the cache's sets.
  static int64_t pitch(int64_t block, int64_t each) { return round_up(block * each, 32) + 16; }

  /// Transforms a tile of each plane in its window.
  void from_input(const float* x, const float* zeros, int64_t tile, float* to,
                  int64_t cell_pitch) const {
    const auto& [deep, high, wide] = layer.op.axes;
    const int64_t plane = tile / across / down;
    const int64_t top = tile / across % down * side - high.before;
    const int64_t left = tile % across * side - wide.before;
    std::array<const float*, 36> sources{};
    for (int64_t tap = 0; tap < depth; ++tap) {
      const int64_t z = plane % deep.output * deep.stride - deep.before + tap * deep.dilation;
      const int64_t first = plane / deep.output * layer.image_pitch + z * layer.pitches[0];
      auto* source = sources.data();
      for (int64_t y = top; y < top + size; ++y) {
        const bool has_line = z >= 0 && z < deep.input && y >= 0 && y < high.input;
        for (int64_t column = left; column < left + size; ++column) {
          *source++ = has_line && column >= 0 && column < wide.input
                          ? x + (first + y * layer.pitches[1] + column * layer.pitches[2])
                          : zeros;
        }
      }
      loops().from_input(sources.data(), layer.op.in_channels, to + tap * channels, cell_pitch);
    }
  }

  bool to_output(const float* sums, int64_t cell_pitch, int64_t tile, int64_t panel,
                 const Destination& to) const {
    const int64_t height = layer.op.axes[1].output;
    const int64_t width = layer.op.axes[2].output;
    const int64_t top = tile / across % down * side;
    const int64_t left = tile % across * side;
    return loops().to_output(
        sums, cell_pitch, panels.columns_of(panel),
        to.at((tile / across / down * height + top) * width + left, panel * panels.width), width,
        static_cast<int>(std::min(side, height - top)),
        static_cast<int>(std::min(side, width - left)));
  }

  Layer layer;
  int64_t side, size, cells, depth, across, down, tiles, channels;
  Panels panels;
};

/// On one core, which gets about 5 bytes of weights a cycle from memory while it multiplies.
int64_t cycles_of(int64_t rows, const Panels& panels) {
  return std::max(checked_mul(rows, panels.bytes() / float_bytes / panels.lanes) / 2,
                  panels.bytes() / 5);
}

int64_t cycles_of(const Tiling& tiling) {
  constexpr int64_t for_each_vector = 4;
  const int64_t vectors =
      (tiling.depth * tiling.channels + tiling.panels.columns) / tiling.panels.lanes;
  return cycles_of(tiling.tiles, tiling.panels) +
         tiling.tiles * tiling.cells * (vectors * for_each_vector + 4);
}

/// A tile would spread a NaN or an infinity to all its cells. That is rare, so the layer then
/// simply runs again without tiles.
void run_directly(const Tiling& tiling, Buffers buffers) {
  const Kernel direct = direct_kernel(tiling.layer);
  std::vector<std::byte> scratch(direct.scratch_bytes);
  const std::vector<float> weight =
      tiling.weight().unpacked(static_cast<const float*>(buffers.in[1]));
  buffers.in[1] = weight.data();
  buffers.scratch = scratch.data();
  direct.run(buffers);
}

Kernel kernel_for(const Tiling& tiling) {
  const Panels& panels = tiling.panels;
  const int64_t row = tiling.depth * tiling.channels;
  // Small weights stay in the cache beside a small block. Large ones are read for each block.
  const int64_t most_tiles = panels.bytes() <= 1 << 20 ? 24 : 54;
  const auto floats_for = [&](int64_t block, int64_t each) {
    return tiling.cells * Tiling::pitch(block, each);
  };
  const Blocks blocks(tiling.tiles, most_tiles, panels, panels.bytes() > 2 << 20, cycles_of(tiling),
                      [&](int64_t block) {
                        return (floats_for(block, row) + floats_for(block, panels.width)) *
                               float_bytes;
                      });
  const int64_t in_pitch = Tiling::pitch(blocks.largest(), row);
  const int64_t out_pitch = Tiling::pitch(blocks.largest(), panels.width);
  std::vector<int64_t> starts;
  while (std::ssize(starts) < blocks.largest()) starts.push_back(std::ssize(starts) * row);
  Terms terms;
  for (int64_t z = 0; z < tiling.depth; ++z)
    terms.add({z * tiling.channels, z * tiling.channels + tiling.layer.op.in_channels});

  const auto run = [=, zeros = std::vector<float>(tiling.channels)](const Buffers& buffers) {
    const Destination to = tiling.layer.destination(buffers);
    std::atomic<bool> is_finite = true;
    const auto transform = [&](Range tiles, std::byte* scratch) {
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile)
        tiling.from_input(static_cast<const float*>(buffers.in[0]), zeros.data(), tile,
                          reinterpret_cast<float*>(scratch) + (tile - tiles.begin) * row, in_pitch);
    };
    blocks.run(buffers.scratch, transform, [&](Range tiles, int64_t panel, std::byte* scratch) {
      auto* inputs = reinterpret_cast<float*>(scratch);
      float* sums = inputs + tiling.cells * in_pitch;
      const int64_t pitch = panels.pitch_of(panel);
      const float* weight = static_cast<const float*>(buffers.in[1]) + panels.start_of(panel);
      for (int64_t cell = 0; cell < tiling.cells; ++cell) {
        terms.multiply(tiling.layer.products,
                       {inputs + cell * in_pitch,
                        std::span(starts).first(tiles.end - tiles.begin),
                        {},
                        weight + cell * (panels.terms / tiling.cells) * pitch,
                        pitch,
                        {sums + cell * out_pitch, pitch}});
      }
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
        if (!tiling.to_output(sums + (tile - tiles.begin) * pitch, out_pitch, tile, panel, to))
          is_finite = false;
      }
    });
    if (!is_finite) run_directly(tiling, buffers);
  };
  return {.name = "winograd " + std::to_string(tiling.side),
          .run = run,
          .scratch_bytes = blocks.team.scratch_bytes(),
          .pack = panels.packer(std::bind_front(&TiledWeight::pack, tiling.weight())),
          .packed_bytes = panels.bytes()};
}

}  // namespace

std::optional<Kernel> winograd_kernel(const Layer& layer) {
  const auto is_plain = [](const Axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!is_plain(layer.op.axes[1]) || !is_plain(layer.op.axes[2]) || layer.channel_pitch != 1)
    return std::nullopt;
  const Tiling small(layer, 2);
  const Tiling large(layer, 4);
  const Tiling& better = cycles_of(small) <= cycles_of(large) ? small : large;
  // It must be worth its larger weight and its rounding.
  const Panels direct(layer.products, layer.op.out_channels, layer.taps() * layer.op.in_channels);
  if (cycles_of(better) > cycles_of(layer.cells(), direct) / 5 * 4) return std::nullopt;
  return kernel_for(better);
}

}  // namespace tarn::simd
