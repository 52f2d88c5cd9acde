#include <algorithm>

#include "backends/onednn/kernels.hpp"
#include "backends/onednn/primitive.hpp"
#include "core/src/scratch.hpp"

namespace tarn::onednn {
namespace {

using Pass = Convolution::Pass;

/// Images go through in groups of about this size, which the shared cache holds.
constexpr int64_t group_bytes = int64_t{4} << 20;

Dims weight_dims(const Convolution& op) {
  Dims dims = op.weight().shape;
  dims[0] /= op.groups;
  if (op.groups > 1) dims.insert(dims.begin(), op.groups);
  return dims;
}

Layout plain_weight(const Convolution& op) {
  const Dims dims = weight_dims(op);
  return layout_of(dims, op.dtype, TensorType{Shape(dims.begin(), dims.end())}.strides());
}

/// Unless `weight` is given, oneDNN chooses its layout.
Primitive primitive_for(const ConvolutionLayer& layer, int64_t images,
                        const std::optional<Layout>& weight = {}) {
  Convolution op = layer.convolution;
  op.batch = images;
  const Tag tag = tag_of(op.format, op.rank);
  return Primitive([pass = op.pass, accumulates = layer.accumulate, w = Windows(op.spatial_axes()),
                    x = layout_of(op.x().shape, op.dtype, tag),
                    y = layout_of(op.y().shape, op.dtype, tag),
                    filter = weight.value_or(layout_of(weight_dims(op), op.dtype, Tag::any)),
                    bias = layer.bias ? layout_of({op.out_channels}, op.dtype, Tag::a)
                                      : Layout()]() -> dnnl::primitive_desc_base {
    constexpr auto direct = dnnl::algorithm::convolution_direct;
    dnnl::post_ops steps;
    if (accumulates) steps.append_sum();
    Attributes attributes = shareable();
    attributes.set_post_ops(steps);
    const auto purpose = pass == Pass::forward ? dnnl::prop_kind::forward_inference
                                               : dnnl::prop_kind::forward_training;
    auto forward = describe<dnnl::convolution_forward>(attributes, purpose, direct, x, filter, bias,
                                                       y, w.strides, w.gaps, w.before, w.after);
    if (pass == Pass::forward) return forward;
    if (pass == Pass::data)
      return describe_backward<dnnl::convolution_backward_data>(
          attributes, forward, direct, x, filter, y, w.strides, w.gaps, w.before, w.after);
    return describe_backward<dnnl::convolution_backward_weights>(
        attributes, forward, direct, x, filter, y, w.strides, w.gaps, w.before, w.after);
  });
}

/// The weight pass sums over the batch, so it takes all the images at once.
std::optional<int64_t> images_at_once(const Convolution& op) {
  const int64_t image_bytes = std::max(op.x().bytes(), op.y().bytes()) / op.batch;
  int64_t images = op.pass == Pass::weight
                       ? op.batch
                       : std::clamp<int64_t>(group_bytes / image_bytes, 1, op.batch);
  while (op.batch % images != 0) --images;
  return images * image_bytes < most_call_bytes ? std::optional(images) : std::nullopt;
}

/// oneDNN 2.6's AVX-512 kernels give wrong weight gradients for some strided convolutions: 1x1
/// windows on a partial block of channels, and in bf16 padded axes that are short or in 3-D. These
/// bounds are drawn widely round the failures that were seen.
bool has_unsound_weight_kernel(const Convolution& op) {
  constexpr int64_t channel_block = 16;
  const auto axes = op.spatial_axes();
  if (std::ranges::all_of(axes, [](const Axis& axis) { return axis.stride == 1; })) return false;
  if (std::ranges::all_of(axes, [](const Axis& axis) { return axis.kernel == 1; }) &&
      op.in_channels / op.groups % channel_block != 0)
    return true;
  return op.dtype == DType::bf16 && std::ranges::any_of(axes, [&](const Axis& axis) {
           return axis.before + axis.after > 0 && (op.rank == 3 || axis.output <= axis.span());
         });
}

/// Those kernels also give a wrong column where one window of 9 cells or more reaches the padding
/// on both sides. This bound is wide too, up to what the decomposition pads by itself.
bool overhangs_unsoundly(const Axis& axis) {
  return axis.span() > 3 && axis.span() >= axis.input + 2 &&
         std::min(axis.before, axis.after) > 0 && axis.before + axis.after <= axis.input + 64;
}

Kernel weight_kernel(const ConvolutionLayer& layer, const Layout& chosen) {
  // With the layout fixed, another team of threads cannot choose another.
  const Primitive convolve = primitive_for(layer, layer.convolution.batch, chosen);
  Kernel kernel{convolve.name(), {}, convolve.scratch_bytes()};
  const int64_t sums_at =
      append_scratch(kernel.scratch_bytes, convolve.bytes(DNNL_ARG_DIFF_WEIGHTS));
  kernel.run = [=, unpack = packer(Primitive::reorder(chosen, plain_weight(layer.convolution)))](
                   const Buffers& buffers) {
    void* sums = advanced(buffers.scratch, sums_at);
    convolve({{DNNL_ARG_DIFF_DST, buffers.in[0]},
              {DNNL_ARG_SRC, buffers.in[1]},
              {DNNL_ARG_DIFF_WEIGHTS, sums}},
             buffers.scratch);
    unpack({{sums}, buffers.out});
  };
  return kernel;
}

/// The forward or the data pass. `activate` runs on each group of images while that is in the
/// cache.
Kernel image_kernel(const Convolution& op, const Primitive& convolve, int64_t images,
                    const Kernel& activate) {
  const bool is_forward = op.pass == Pass::forward;
  const auto run = [=, from_bytes = (is_forward ? op.x() : op.y()).bytes() / op.batch,
                    to_bytes =
                        (is_forward ? op.y() : op.x()).bytes() / op.batch](const Buffers& buffers) {
    for (int64_t first = 0; first < op.batch; first += images) {
      void* to = advanced(buffers.out[0], first * to_bytes);
      convolve({{is_forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_DST,
                 advanced(buffers.in[0], first * from_bytes)},
                {DNNL_ARG_WEIGHTS, buffers.in[1]},
                {DNNL_ARG_BIAS, buffers.in[2]},
                {is_forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_SRC, to}},
               buffers.scratch);
      if (activate.run) activate.run({{to}, {to}, buffers.scratch});
    }
  };
  return {.name = convolve.name(),
          .run = run,
          .scratch_bytes = std::max(convolve.scratch_bytes(), activate.scratch_bytes),
          .pack = packer(Primitive::reorder(plain_weight(op), convolve.layout(DNNL_ARG_WEIGHTS))),
          .packed_bytes = convolve.bytes(DNNL_ARG_WEIGHTS)};
}

/// Any pass, of which only the forward one has a bias or an activation.
Prepared prepare_pass(ConvolutionLayer& layer, Backend* arithmetic) {
  Convolution& op = layer.convolution;
  if (op.dtype != DType::f32 && op.dtype != DType::bf16) return no_fast_kernel;
  const std::optional<int64_t> images = images_at_once(op);
  if (!images) return too_large;
  if (!std::ranges::all_of(op.axes, fits_32_bits))
    return Declined{"its offsets have 32 bits, and this window's do not fit"};
  // Some of oneDNN 2.6's kernels crash on these, or leave results unwritten.
  if ((layer.accumulate || op.pass != Pass::forward) &&
      std::ranges::any_of(op.axes, has_empty_window))
    return Declined{"it cannot take windows without input here"};
  if (op.pass == Pass::weight && has_unsound_weight_kernel(op))
    return Declined{"its weight gradient is unreliable with these strides"};
  if (overhangs_unsoundly(op.axes[2]))
    return Declined{"it is unreliable with a window that is wider than the input"};

  // Only channels-last has direct kernels for every channel count. Where they give up, the other
  // format may still have a matrix product.
  if (op.free_format) op.format = MemoryFormat::channels_last;
  Primitive convolve = primitive_for(layer, *images);
  if (op.free_format && convolve.is_reference()) {
    op.format = MemoryFormat::channels_first;
    convolve = primitive_for(layer, *images);
  }
  if (convolve.is_reference() && (!op.free_format || op.dtype != DType::f32)) return no_fast_kernel;
  if (op.pass == Pass::weight) return weight_kernel(layer, convolve.layout(DNNL_ARG_DIFF_WEIGHTS));

  Prepared activate = Kernel{};
  if (!layer.activation.empty() && arithmetic == nullptr)
    return Declined{"its activations need the simd backend"};
  if (!layer.activation.empty())
    activate =
        arithmetic->prepare(layer.activation_of(op.y().shape.elements() / op.batch * *images));
  if (std::holds_alternative<Declined>(activate)) return activate;
  return image_kernel(op, convolve, *images, std::get<Kernel>(activate));
}

}  // namespace

Prepared prepare(const Convolution& op) {
  ConvolutionLayer layer{op};
  Prepared prepared = prepare_pass(layer, nullptr);
  if (auto* kernel = std::get_if<Kernel>(&prepared)) kernel->rearranged = layer.convolution;
  return prepared;
}

Prepared prepare(const ConvolutionLayer& op, Backend* arithmetic) {
  ConvolutionLayer layer = op;
  Prepared prepared = prepare_pass(layer, arithmetic);
  if (auto* kernel = std::get_if<Kernel>(&prepared)) kernel->rearranged = layer;
  return prepared;
}

}  // namespace tarn::onednn
