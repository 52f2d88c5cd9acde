#include <algorithm>

#include "backends/onednn/activation.hpp"
#include "backends/onednn/kernels.hpp"

namespace tarn::onednn {
namespace {

/// Images go through in groups of about this size, which the shared cache holds.
constexpr int64_t group_bytes = int64_t{4} << 20;

Dims weight_dims(const Conv& op) {
  Dims dims = op.weight_shape();
  dims[0] /= op.groups;
  if (op.groups > 1) dims.insert(dims.begin(), op.groups);
  return dims;
}

/// With `free_layouts`, oneDNN chooses them.
Primitive convolution(Conv op, int64_t images, bool free_layouts = false) {
  op.batch = images;
  return Primitive([=] {
    const auto layout = [&](const Shape& shape, ChannelLayout channels) {
      return free_layouts ? f32_layout(shape, Tag::any) : f32_layout(shape, channels);
    };
    const Windows w(op.axes);
    return describe<dnnl::convolution_forward>(
        Activator(op.activation).attributes(op.accumulate), dnnl::prop_kind::forward_inference,
        dnnl::algorithm::convolution_direct, layout(op.x_shape(), op.x_layout),
        f32_layout(weight_dims(op), Tag::any), f32_layout({op.out_channels}, Tag::a),
        layout(op.y_shape(), op.y_layout), w.strides, w.gaps, w.before, w.after);
  });
}

/// Those that put a tensor of `shape` in the order of `layout`. There are none if it pads the
/// channels, and several if, for instance, the channels are one block.
std::vector<ChannelLayout> names_for(const Layout& layout, const Shape& shape) {
  std::vector<ChannelLayout> names;
  for (const ChannelLayout name : {ChannelLayout::last(), ChannelLayout::blocks(16),
                                   ChannelLayout::blocks(8), ChannelLayout::first()}) {
    if (shape[1] % name.innermost(shape[1]) == 0 && layout == f32_layout(shape, name))
      names.push_back(name);
  }
  return names;
}

/// oneDNN 2.6's AVX-512 kernel for channels-last crashes, or drops the old output, on these.
bool needs_channels_first(const Conv& op) {
  return op.accumulate && std::ranges::any_of(op.axes, has_empty_window);
}

/// oneDNN's own choice if Conv can name it, and otherwise a plain layout that has a fast kernel.
Conv in_best_layouts(Conv op, int64_t images) {
  const auto in = [&](ChannelLayout x, ChannelLayout y) {
    op.x_layout = x;
    op.y_layout = y;
    return op;
  };
  if (needs_channels_first(op)) return in(ChannelLayout::first(), ChannelLayout::first());
  const Primitive best = convolution(op, images, true);
  Conv group = op;
  group.batch = images;
  for (const ChannelLayout x : names_for(best.layout(DNNL_ARG_SRC), group.x_shape())) {
    for (const ChannelLayout y : names_for(best.layout(DNNL_ARG_DST), group.y_shape())) {
      if (convolution(in(x, y), images).name() == best.name()) return op;
    }
  }
  if (!convolution(in(ChannelLayout::last(), ChannelLayout::last()), images)
           .name()
           .starts_with("ref"))
    return op;
  return in(ChannelLayout::first(), ChannelLayout::first());
}

/// `op` by way of `fast`, the same convolution in other layouts.
Kernel through_reorders(const Conv& op, Kernel fast) {
  const Conv other = std::get<Conv>(fast.rearranged.value_or(op));
  const auto reorder = [](const Shape& shape, ChannelLayout from, ChannelLayout to) {
    return packer(Primitive::reorder(f32_layout(shape, from), f32_layout(shape, to)));
  };
  const int64_t x_at = round_up(fast.scratch_bytes, scratch_alignment);
  const int64_t y_at = x_at + round_up(op.x().bytes(), scratch_alignment);
  fast.run = [x_at, y_at, accumulates = op.accumulate, run = fast.run,
              enter = reorder(op.x_shape(), op.x_layout, other.x_layout),
              recall = reorder(op.y_shape(), op.y_layout, other.y_layout),
              leave = reorder(op.y_shape(), other.y_layout, op.y_layout)](const Buffers& buffers) {
    void* x = static_cast<std::byte*>(buffers.scratch) + x_at;
    void* y = static_cast<std::byte*>(buffers.scratch) + y_at;
    enter({{buffers.in[0]}, {x}});
    if (accumulates) recall({{buffers.out[0]}, {y}});
    run({{x, buffers.in[1], buffers.in[2]}, {y}, buffers.scratch});
    leave({{y}, buffers.out});
  };
  fast.scratch_bytes = y_at + op.y().bytes();
  fast.rearranged = op;
  return fast;
}

}  // namespace

Prepared prepare(const Conv& asked) {
  if (asked.dtype != DType::f32) return only_f32;
  const int64_t x_image = asked.x_shape().elements() / asked.batch;
  const int64_t y_image = asked.y_shape().elements() / asked.batch;
  const int64_t image_bytes = std::max(x_image, y_image) * size_of(DType::f32);
  if (image_bytes >= most_call_bytes) return too_large;
  if (!std::ranges::all_of(asked.axes, fits_32_bits))
    return Declined{"its offsets have 32 bits, and this window's do not fit"};
  int64_t images = std::clamp<int64_t>(group_bytes / image_bytes, 1, asked.batch);
  while (asked.batch % images != 0) --images;

  const Conv op = asked.free_layouts ? in_best_layouts(asked, images) : asked;
  const Activator activator(op.activation);
  const Primitive convolve = convolution(op, images);
  if (convolve.name().starts_with("ref") && !op.free_layouts &&
      image_bytes * op.batch < most_call_bytes) {
    Conv freed = op;
    freed.free_layouts = true;
    if (Prepared fast = prepare(freed); std::holds_alternative<Kernel>(fast))
      return through_reorders(op, std::get<Kernel>(std::move(fast)));
  }
  // With one channel, channels-first is channels-last too.
  if (needs_channels_first(op) && convolve.name().starts_with("brg")) {
    return Declined{"its kernel cannot accumulate into windows without input"};
  }
  const Primitive pack =
      Primitive::reorder(f32_layout(weight_dims(op), op.groups == 1 ? Tag::oihw : Tag::goihw),
                         convolve.layout(DNNL_ARG_WEIGHTS));
  const auto run = [=](const Buffers& buffers) {
    for (int64_t first = 0; first < op.batch; first += images) {
      float* y = static_cast<float*>(buffers.out[0]) + first * y_image;
      convolve({{DNNL_ARG_SRC, static_cast<const float*>(buffers.in[0]) + first * x_image},
                {DNNL_ARG_WEIGHTS, buffers.in[1]},
                {DNNL_ARG_BIAS, buffers.in[2]},
                {DNNL_ARG_DST, y}},
               buffers.scratch);
      activator.finish(y, y, images * y_image);
    }
  };
  return Kernel{.name = convolve.name(),
                .run = run,
                .scratch_bytes = convolve.scratch_bytes(),
                .pack = packer(pack),
                .packed_bytes = convolve.bytes(DNNL_ARG_WEIGHTS),
                .rearranged = op};
}

}  // namespace tarn::onednn
