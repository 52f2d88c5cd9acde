#include <cmath>

#include "backends/onednn/activation.hpp"
#include "backends/onednn/kernels.hpp"

namespace tarn::onednn {
namespace {

constexpr auto inference = dnnl::prop_kind::forward_inference;

std::optional<Declined> objection(const TensorType& type) {
  if (type.dtype != DType::f32) return only_f32;
  if (type.bytes() >= most_call_bytes) return too_large;
  return std::nullopt;
}

}  // namespace

Prepared prepare(const Elementwise& op) {
  if (auto declined = objection(op.x)) return *declined;
  const int64_t count = op.x.shape.elements();
  const Layout flat = f32_layout({count}, Tag::a);
  const Activator activator(op.activation);
  if (!op.add && !activator.is_primitive()) {
    return Kernel{"activation", [=](const Buffers& buffers) {
                    activator.finish(static_cast<const float*>(buffers.in[0]),
                                     static_cast<float*>(buffers.out[0]), count);
                  }};
  }
  const Primitive map = op.add ? Primitive([=] {
    return describe<dnnl::binary>(activator.attributes(), dnnl::algorithm::binary_add, flat, flat,
                                  flat);
  })
                               : activator.primitive(flat);
  const auto run = [=](const Buffers& buffers) {
    auto* y = static_cast<float*>(buffers.out[0]);
    map({{DNNL_ARG_SRC_0, buffers.in[0]}, {DNNL_ARG_SRC_1, buffers.in[1]}, {DNNL_ARG_DST, y}},
        buffers.scratch);
    activator.finish(y, y, count);
  };
  return Kernel{map.name(), run, map.scratch_bytes()};
}

Prepared prepare(const ChannelNorm& op) {
  if (auto declined = objection(op.x)) return *declined;
  using Flags = dnnl::normalization_flags;
  const Shape& shape = op.x.shape;
  const Dims dims{shape[0], shape[1], shape.elements() / shape[0] / shape[1], 1};
  const Layout data =
      f32_layout(dims, op.x.format == MemoryFormat::channels_last ? Tag::nhwc : Tag::nchw);
  const Primitive normalize([=] {
    return describe_map<dnnl::batch_normalization_forward>(
        shareable(), std::tuple(inference), data, static_cast<float>(op.eps),
        Flags::use_global_stats | Flags::use_scale | Flags::use_shift);
  });
  const auto run = [=](const Buffers& buffers) {
    const auto& [x, weight, bias, mean, variance] = buffers.in;
    normalize({{DNNL_ARG_SRC, x},
               {DNNL_ARG_SCALE, weight},
               {DNNL_ARG_SHIFT, bias},
               {DNNL_ARG_MEAN, mean},
               {DNNL_ARG_VARIANCE, variance},
               {DNNL_ARG_DST, buffers.out[0]}},
              buffers.scratch);
  };
  return Kernel{normalize.name(), run, normalize.scratch_bytes()};
}

Prepared prepare(const AxisSoftmax& op) {
  if (auto declined = objection(op.x)) return *declined;
  const int64_t count = op.x.shape.elements();
  const int64_t length = op.x.shape[op.axis];
  const int64_t inner = op.x.strides()[op.axis];
  const Layout data = f32_layout({count / length / inner, length, inner}, Tag::abc);
  const Primitive soften([=] {
    return describe<SoftmaxForward>(shareable(), inference, dnnl::algorithm::softmax_accurate, data,
                                    data, 1);
  });
  const auto run = [=](const Buffers& buffers) {
    const auto* x = static_cast<const float*>(buffers.in[0]);
    auto* y = static_cast<float*>(buffers.out[0]);
    soften({{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}}, buffers.scratch);
    // oneDNN's exponential clamps NaN, which must spoil its whole line.
    for (int64_t line = 0; line < count / length; ++line) {
      const int64_t first = line / inner * length * inner + line % inner;
      bool spoilt = false;
      bool all_minus_infinity = true;
      for (int64_t i = 0; i < length; ++i) {
        spoilt |= !(x[first + i * inner] < INFINITY);
        all_minus_infinity &= x[first + i * inner] == -INFINITY;
      }
      for (int64_t i = 0; (spoilt || all_minus_infinity) && i < length; ++i)
        y[first + i * inner] = NAN;
    }
  };
  return Kernel{soften.name(), run, soften.scratch_bytes()};
}

Prepared prepare(const InnerProduct& op) {
  for (const Shape& shape : {Shape{op.rows, op.in_features}, Shape{op.rows, op.out_features},
                             Shape{op.out_features, op.in_features}}) {
    if (auto declined = objection({shape, op.dtype})) return *declined;
  }
  const Activator activator(op.activation);
  const Layout plain_weight = f32_layout({op.out_features, op.in_features}, Tag::ab);
  const Primitive multiply([=] {
    return describe<dnnl::inner_product_forward>(
        activator.attributes(), inference, f32_layout({op.rows, op.in_features}, Tag::ab),
        f32_layout({op.out_features, op.in_features}, Tag::any),
        f32_layout({op.out_features}, Tag::a), f32_layout({op.rows, op.out_features}, Tag::ab));
  });
  const auto run = [=](const Buffers& buffers) {
    auto* y = static_cast<float*>(buffers.out[0]);
    multiply({{DNNL_ARG_SRC, buffers.in[0]},
              {DNNL_ARG_WEIGHTS, buffers.in[1]},
              {DNNL_ARG_BIAS, buffers.in[2]},
              {DNNL_ARG_DST, y}},
             buffers.scratch);
    activator.finish(y, y, op.rows * op.out_features);
  };
  Kernel kernel{multiply.name(), run, multiply.scratch_bytes()};
  if (multiply.layout(DNNL_ARG_WEIGHTS) != plain_weight) {
    kernel.pack = packer(Primitive::reorder(plain_weight, multiply.layout(DNNL_ARG_WEIGHTS)));
    kernel.packed_bytes = multiply.bytes(DNNL_ARG_WEIGHTS);
  }
  return kernel;
}

}  // namespace tarn::onednn
