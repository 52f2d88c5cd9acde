#include "backends/cuda/layers/layers.hpp"

#include <fmt/format.h>

#include "backends/cuda/function.hpp"

namespace tarn::cuda {
namespace {

constexpr int64_t vector_bytes = 16;

/// A dense tensor as `[outer][channels][inner]`.
struct Channels {
  explicit Channels(const TensorType& type)
      : count(type.shape.rank() > 1 ? type.shape[1] : type.shape.elements()),
        inner(type.shape.rank() > 1 ? type.strides()[1] : 1) {}

  int64_t count;
  int64_t inner;
};

Kernel batch_norm(const Gpu& gpu, const ChannelNorm& op) {
  const Function function(gpu,
                          {"layers.cuh", fmt::format("batch_norm<{}>", to_string(op.x.dtype))});
  return {"batch_norm", [function, count = op.x.shape.elements(), channels = Channels(op.x),
                         eps = op.eps](const Buffers& buffers) {
            const auto& [x, weight, bias, mean, variance] = buffers.in;
            function.launch(Grid::over(ceil_div(count, 4)), buffers.stream, x, weight, bias, mean,
                            variance, buffers.out[0], count, channels.count, channels.inner, eps);
          }};
}

Kernel softmax(const Gpu& gpu, const AxisSoftmax& op) {
  const int64_t length = op.x.shape[op.axis];
  const int64_t lines = op.x.shape.elements() / length;
  const int64_t inner = op.x.strides()[op.axis];
  const int lanes = inner == 1 ? 32 : 1;
  const Function function(
      gpu, {"layers.cuh", fmt::format("softmax<{}, {}>", to_string(op.x.dtype), lanes)});
  return {"softmax", [=](const Buffers& buffers) {
            function.launch(Grid::over(lines * lanes), buffers.stream, buffers.in[0],
                            buffers.out[0], lines, length, inner);
          }};
}

}  // namespace

Kernel add_and_activate(const Gpu& gpu, const TensorType& type, const Activation& activation) {
  const int64_t count = type.shape.elements();
  const Channels channels(type);
  int64_t width = vector_bytes / size_of(type.dtype);
  while ((channels.inner == 1 ? channels.count : channels.inner) % width != 0) width /= 2;
  const auto compiled = [&](int64_t group) {
    return Function(
        gpu, {"layers.cuh", fmt::format("add_and_activate<{}, {}, {}, {}>", to_string(type.dtype),
                                        static_cast<int>(activation.kind), group,
                                        count >> 32 == 0 ? "u32" : "u64")});
  };
  return {
      "elementwise", [=, wide = compiled(width), single = compiled(1),
                      slope = activation.negative_slope](const Buffers& buffers) {
        const auto bits = [](const void* pointer) {
          return reinterpret_cast<std::uintptr_t>(pointer);
        };
        const bool aligned =
            (bits(buffers.in[0]) | bits(buffers.in[1]) | bits(buffers.out[0])) % vector_bytes == 0;
        const int64_t groups = aligned ? count / width : count;
        (aligned ? wide : single)
            .launch(Grid::over(groups), buffers.stream, buffers.in[0], buffers.in[1], buffers.in[2],
                    buffers.out[0], groups, channels.count, channels.inner, slope);
      }};
}

Prepared prepare_layer([[maybe_unused]] Backend& backend, const Gpu& gpu, const Op& op) {
  if (const auto* each = std::get_if<Elementwise>(&op))
    return add_and_activate(gpu, {{each->x.shape.elements()}, each->x.dtype}, each->activation);
  if (const auto* norm = std::get_if<ChannelNorm>(&op)) return batch_norm(gpu, *norm);
  if (const auto* soft = std::get_if<AxisSoftmax>(&op)) return softmax(gpu, *soft);
#ifdef TARN_WITH_CUDNN
  if (const auto* conv = std::get_if<Conv>(&op)) return convolution(backend, gpu, *conv);
  if (const auto* product = std::get_if<InnerProduct>(&op)) return inner_product(gpu, *product);
#endif
  return Declined{"Tarn was built without cuDNN"};
}

}  // namespace tarn::cuda
