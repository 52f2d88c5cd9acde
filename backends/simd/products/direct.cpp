#include "backends/simd/products/layer.hpp"
#include "core/src/scratch.hpp"

namespace tarn::simd {
namespace {

/// Images are padded in groups of about this size, which the caches hold.
constexpr int64_t group_bytes = int64_t{1} << 20;

/// Whether each channel is a plane of its own, as in a picture in channels-first.
bool is_planar(const Layer& layer) { return layer.channel_pitch != 1 && layer.op.in_channels > 1; }

/// The layer on a dense copy of its input, with the padding written out.
Layer padded(Layer layer, int64_t images) {
  const int64_t planes = is_planar(layer) ? layer.op.in_channels : 1;
  layer.op.batch = images;
  int64_t pitch = layer.op.in_channels / planes;
  for (int i = 2; i >= 0; --i) {
    Axis& axis = layer.op.axes[i];
    axis.input += std::exchange(axis.before, 0) + std::exchange(axis.after, 0);
    layer.pitches[i] = std::exchange(pitch, checked_mul(pitch, axis.input));
  }
  layer.channel_pitch = planes > 1 ? pitch : 1;
  layer.image_pitch = checked_mul(pitch, planes);
  return layer;
}

void pad_line(const Axis& across, const float* x, int64_t step, int64_t channels, float* to) {
  to = std::fill_n(to, across.before * channels, 0.0F);
  std::fill_n(to + across.input * channels, across.after * channels, 0.0F);
  if (step == channels) return void(std::copy_n(x, across.input * channels, to));
  for (int64_t cell = 0; cell < across.input; ++cell)
    std::copy_n(x + cell * step, channels, to + cell * channels);
}

void pad_images(const Layer& from, const Layer& to, const float* x, float* result) {
  const int64_t planes = is_planar(from) ? from.op.in_channels : 1;
  const int64_t depth = to.op.axes[0].input;
  const int64_t height = to.op.axes[1].input;
  // A thread takes the lines of all planes that it will then multiply.
  const Team team(to.op.batch * depth * height, to.op.batch * to.image_pitch, 0);
  team.run(nullptr, [&](Range lines, std::byte*) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t image = line / height / depth;
      const int64_t y = line % height - from.op.axes[1].before;
      const int64_t z = line / height % depth - from.op.axes[0].before;
      const int64_t source = image * from.image_pitch + z * from.pitches[0] + y * from.pitches[1];
      float* target = result + image * to.image_pitch + line % (depth * height) * to.pitches[1];
      for (int64_t plane = 0; plane < planes; ++plane) {
        if (y < 0 || y >= from.op.axes[1].input || z < 0 || z >= from.op.axes[0].input)
          std::fill_n(target + plane * to.channel_pitch, to.pitches[1], 0.0F);
        else
          pad_line(from.op.axes[2], x + source + plane * from.channel_pitch, from.pitches[2],
                   to.pitches[2], target + plane * to.channel_pitch);
      }
    }
  });
}

/// Where the window of each of these output cells starts.
void find_windows(const Layer& layer, Range cells, int64_t* starts) {
  const auto& [deep, down, across] = layer.op.axes;
  const int64_t step = across.stride * layer.pitches[2];
  int64_t x = cells.begin % across.output;
  for (int64_t cell = cells.begin; cell < cells.end; x = 0) {
    const int64_t line = cell / across.output;
    const int64_t plane = line / down.output;
    const int64_t first = plane / deep.output * layer.image_pitch +
                          plane % deep.output * deep.stride * layer.pitches[0] +
                          line % down.output * down.stride * layer.pitches[1];
    for (; x < across.output && cell < cells.end; ++x, ++cell) *starts++ = first + x * step;
  }
}

/// In the order of memory.
Terms terms_of(const Layer& layer) {
  const int64_t planes = is_planar(layer) ? layer.op.in_channels : 1;
  Terms terms;
  for (int64_t tap = 0; tap < planes * layer.taps(); ++tap) {
    int64_t start = tap / layer.taps() * layer.channel_pitch;
    for (int64_t i = 2, rest = tap; i >= 0; rest /= layer.op.axes[i--].kernel)
      start += rest % layer.op.axes[i].kernel * layer.op.axes[i].dilation * layer.pitches[i];
    terms.add({start, start + layer.op.in_channels / planes});
  }
  return terms;
}

Blocks blocks_for(const Layer& layer, const Panels& panels) {
  const int64_t cells = layer.cells();
  const int64_t row_bytes = layer.op.in_channels * float_bytes;
  // A block's rows stay in the second-level cache. Weights that do not are read for each block.
  const bool is_heavy = panels.bytes() > 512 << 10;
  const int64_t most_rows = is_heavy ? std::clamp<int64_t>((384 << 10) / row_bytes, 96, 384) : 96;
  const int64_t activations = cells * (layer.op.in_channels + layer.op.out_channels) * float_bytes;
  // Reading a weight takes about as long as multiplying 8 rows by it.
  const int64_t cycles = (cells + 8) * (panels.bytes() / float_bytes / panels.lanes) / 2;
  return {cells,  most_rows,
          panels, panels.bytes() > activations,
          cycles, [](int64_t rows) { return rows * int64_t{sizeof(int64_t)}; }};
}

}  // namespace

Kernel direct_kernel(const Layer& layer) {
  const Convolution& op = layer.op;
  const bool pads =
      std::ranges::any_of(op.axes, [](const Axis& axis) { return axis.before + axis.after > 0; });
  const Panels panels(layer.products, op.out_channels, layer.taps() * op.in_channels);
  const int64_t image_bytes = checked_mul(padded(layer, 1).image_pitch, float_bytes);
  int64_t images =
      pads ? std::clamp<int64_t>(std::max(group_bytes, panels.bytes()) / image_bytes, 1, op.batch)
           : op.batch;
  while (op.batch % images != 0) --images;
  const Layer inner = pads ? padded(layer, images) : layer;
  const Blocks blocks = blocks_for(inner, panels);

  Kernel kernel{"direct", {}, blocks.team.scratch_bytes()};
  const int64_t padded_at = append_scratch(kernel.scratch_bytes, pads ? images * image_bytes : 0);
  kernel.run = [=, terms = terms_of(inner)](const Buffers& buffers) {
    auto* staged = static_cast<float*>(advanced(buffers.scratch, padded_at));
    for (int64_t first = 0; first < layer.op.batch; first += images) {
      const float* x = static_cast<const float*>(buffers.in[0]) + first * layer.image_pitch;
      if (pads) pad_images(layer, inner, x, staged);
      const Destination to = layer.destination(buffers).at(first / images * blocks.rows, 0);
      const auto starts = [](std::byte* scratch) { return reinterpret_cast<int64_t*>(scratch); };
      blocks.run(
          buffers.scratch,
          [&](Range cells, std::byte* own) { find_windows(inner, cells, starts(own)); },
          [&](Range cells, int64_t panel, std::byte* own) {
            terms.multiply(layer.products,
                           {pads ? staged : x,
                            {starts(own), starts(own) + (cells.end - cells.begin)},
                            {},
                            static_cast<const float*>(buffers.in[1]) + panels.start_of(panel),
                            panels.columns_of(panel),
                            to.at(cells.begin, panel * panels.width)});
          });
    }
  };
  kernel.packed_bytes = panels.bytes();
  kernel.pack = panels.packer(is_planar(inner) ? 1 : layer.taps());
  return kernel;
}

}  // namespace tarn::simd
