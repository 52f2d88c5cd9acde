#include "backends/simd/products/layer.hpp"

namespace tarn::simd {
namespace {

using Source = DepthwiseLine::Source;

/// The lines of x in the window of a line of y. It returns the end of the list.
Source* find_sources(const Layer& layer, const float* x, int64_t line, Source* sources) {
  const auto& [deep, down, across] = layer.op.axes;
  const int64_t plane = line / down.output;
  const int64_t front = plane % deep.output * deep.stride - deep.before;
  const int64_t top = line % down.output * down.stride - down.before;
  x += plane / deep.output * layer.image_pitch;
  for (int64_t i = 0; i < deep.kernel; ++i) {
    for (int64_t j = 0; j < down.kernel; ++j) {
      const int64_t z = front + i * deep.dilation;
      const int64_t y = top + j * down.dilation;
      if (z >= 0 && z < deep.input && y >= 0 && y < down.input)
        *sources++ = {x + z * layer.pitches[0] + y * layer.pitches[1], i * down.kernel + j};
    }
  }
  return sources;
}

}  // namespace

Kernel depthwise_kernel(const Layer& layer) {
  const int64_t lanes = layer.products.lanes;
  const int64_t channels = layer.op.out_channels;
  const int64_t taps = layer.taps();
  const Axis& across = layer.op.axes[2];
  const int64_t lines = layer.cells() / across.output;
  // A few long lines are shared out by their channels.
  const int64_t part = lines < 4 ? round_up(ceil_div(channels, 8), lanes) : channels;
  const int64_t parts = ceil_div(channels, part);
  const Team team(lines * parts, layer.cells() * channels * std::max<int64_t>(taps / 4, 2),
                  taps / across.kernel * int64_t{sizeof(Source)});
  const auto run = [=](const Buffers& buffers) {
    team.run(buffers.scratch, [&](Range jobs, std::byte* scratch) {
      auto* sources = reinterpret_cast<Source*>(scratch);
      for (int64_t job = jobs.begin; job < jobs.end; ++job) {
        const int64_t line = job / parts;
        const int64_t first = job % parts * part;
        const float* x = static_cast<const float*>(buffers.in[0]) + first;
        layer.products.depthwise({{sources, find_sources(layer, x, line, sources)},
                                  layer.pitches[2],
                                  across,
                                  std::min(part, channels - first),
                                  static_cast<const float*>(buffers.in[1]) + first * taps,
                                  taps,
                                  layer.destination(buffers).at(line * across.output, first)});
      }
    });
  };
  // Its weight lies as a product's would in panels of one vector.
  Products narrow = layer.products;
  narrow.widest_panel = 1;
  const Panels panels(narrow, channels, taps);
  return {.name = "depthwise",
          .run = run,
          .scratch_bytes = team.scratch_bytes(),
          .pack = panels.packer(taps),
          .packed_bytes = panels.bytes()};
}

}  // namespace tarn::simd
