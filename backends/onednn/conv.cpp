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

/// With `free_lanes`, oneDNN chooses the layouts.
Primitive convolution(Conv op, int64_t images, bool free_lanes) {
  op.batch = images;
  const auto layout = [&](const Shape& shape, int64_t lanes) {
    return free_lanes ? f32_layout(shape, Tag::any) : in_lanes(shape, lanes);
  };
  const Windows w(op.axes);
  return Primitive(describe<dnnl::convolution_forward>(
      Activator(op.activation).attributes(op.accumulate), dnnl::prop_kind::forward_inference,
      dnnl::algorithm::convolution_direct, layout(op.x_shape(), op.x_lanes),
      f32_layout(weight_dims(op), Tag::any), f32_layout({op.out_channels}, Tag::a),
      layout(op.y_shape(), op.y_lanes), w.strides, w.gaps, w.before, w.after));
}

/// 0 if `layout` is none that Conv can name, as when it pads the channels.
int64_t lanes_of(const Layout& layout, const Shape& shape) {
  for (const int64_t lanes : {int64_t{1}, shape[1], vector_lanes()}) {
    if (shape[1] % lanes == 0 && layout == in_lanes(shape, lanes)) return lanes;
  }
  return 0;
}

/// oneDNN 2.6's AVX-512 kernel for channels-last crashes, or drops the old output, on these.
bool needs_channels_first(const Conv& op) {
  return op.accumulate && std::ranges::any_of(op.axes, has_empty_window);
}

Conv in_best_lanes(Conv op, int64_t images) {
  if (needs_channels_first(op)) {
    op.x_lanes = op.y_lanes = 1;
    return op;
  }
  const Primitive best = convolution(op, images, true);
  Conv group = op;
  group.batch = images;
  op.x_lanes = lanes_of(best.layout(DNNL_ARG_SRC), group.x_shape());
  op.y_lanes = lanes_of(best.layout(DNNL_ARG_DST), group.y_shape());
  if (op.x_lanes == 0 || op.y_lanes == 0) {
    op.x_lanes = op.in_channels;
    op.y_lanes = op.out_channels;
  }
  return op;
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

  const Conv op = asked.free_lanes ? in_best_lanes(asked, images) : asked;
  const Activator activator(op.activation);
  const Primitive convolve = convolution(op, images, false);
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
