// Brings any Conv into the form that cuDNN takes: symmetric padding, and one memory format.

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "backends/cuda/copy.hpp"
#include "backends/cuda/layers/cudnn_conv.hpp"

namespace tarn::cuda {
namespace {

constexpr std::array algorithm_names{
    "implicit_gemm", "implicit_precomp_gemm", "gemm", "direct", "fft", "fft_tiling",
    "winograd",      "winograd_nonfused"};

std::optional<Declined> objection(const Gpu& gpu, const Conv& op, const Conv& padded) {
  if (op.dtype == DType::f64) return Declined{"its convolutions are f32, f16 or bf16"};
  if (op.dtype == DType::bf16 && gpu.architecture < 80)
    return Declined{"bf16 layers need compute capability 8.0"};
  int64_t largest = std::max(
      {padded.x_shape().elements(), op.y_shape().elements(), op.weight_shape().elements()});
  for (const Axis& axis : op.axes)
    largest = std::max({largest, axis.input + axis.before + axis.after, axis.stride});
  if (largest > std::numeric_limits<int>::max())
    return Declined{"cuDNN takes tensors below 2^31 elements"};
  return std::nullopt;
}

/// Tensor cores want channels-last; plain f32 kernels are faster channels-first.
Conv in_best_layouts(Conv op) {
  const bool tensor_cores = op.dtype != DType::f32 || op.allow_tf32;
  op.x_layout = op.y_layout = tensor_cores ? ChannelLayout::last() : ChannelLayout::first();
  return op;
}

/// The same convolution on an input that holds what one side's padding has more than the other's.
Conv evenly_padded(Conv op) {
  for (Axis& axis : op.axes) {
    axis.input += std::abs(axis.before - axis.after);
    axis.before = axis.after = std::min(axis.before, axis.after);
  }
  return op;
}

/// Copies x into zeros of the type `padded`.
Kernel padding_kernel(const Gpu& gpu, const Conv& op, const TensorType& padded) {
  const Shape strides = padded.strides();
  int64_t offset = 0;
  for (const int i : {0, 1})
    offset += std::max<int64_t>(op.axes[i].before - op.axes[i].after, 0) * strides[2 + i];
  return {"pad", [zero = kernel_for(gpu, Fill{padded}),
                  copy = kernel_for(
                      gpu, Copy{op.x_shape(), op.x().strides(), strides, op.dtype, op.dtype}),
                  bytes = offset * size_of(op.dtype)](Buffers buffers) {
            zero.run(buffers);
            buffers.out[0] = static_cast<std::byte*>(buffers.out[0]) + bytes;
            copy.run(buffers);
          }};
}

}  // namespace

Prepared convolution(Backend& backend, const Gpu& gpu, const Conv& asked) {
  const Conv op = asked.free_layouts ? in_best_layouts(asked) : asked;
  const Conv even = evenly_padded(op);
  if (auto declined = objection(gpu, op, even)) return *declined;
  const bool is_last = op.x_layout == ChannelLayout::last();
  if (op.x_layout != op.y_layout || (!is_last && op.x_layout != ChannelLayout::first()))
    return Declined{"its input and output have one memory format"};
  const auto format = is_last ? MemoryFormat::channels_last : MemoryFormat::channels_first;

  const auto cudnn = std::make_shared<const CudnnConv>(gpu, even, format);
  const std::vector<CudnnConv::Method> methods = cudnn->methods();
  if (methods.empty()) return Declined{"cuDNN has no algorithm for it"};
  // Timing takes a while, so it is for compiled models only.
  const CudnnConv::Method method =
      op.free_layouts ? fastest_method(backend, gpu, *cudnn, even) : methods[0];

  const TensorType padded{even.x_shape(), op.dtype, format};
  const Kernel pad = even.axes == op.axes ? Kernel{} : padding_kernel(gpu, op, padded);
  const int64_t padded_at = round_up(method.workspace_bytes, scratch_alignment);
  Kernel kernel{.name = fmt::format("cudnn {}{}", algorithm_names.at(method.algorithm),
                                    method.fused ? " fused" : ""),
                .run =
                    [=, index = gpu.index](Buffers buffers) {
                      const CurrentGpu running(index);
                      if (pad.run) {
                        void* x = static_cast<std::byte*>(buffers.scratch) + padded_at;
                        pad.run({.in = {buffers.in[0]}, .out = {x}, .stream = buffers.stream});
                        buffers.in[0] = x;
                      }
                      with_room(index, [&] { check_cudnn(cudnn->run(method, buffers)); });
                    },
                .scratch_bytes = padded_at + (pad.run ? padded.bytes() : 0),
                .rearranged = op};
  // A packed weight is always aligned, which cuDNN's faster kernels rely on.
  const TensorType weight{op.weight_shape(), op.dtype, format};
  kernel.pack = kernel_for(gpu, Copy{weight.shape, TensorType{weight.shape}.strides(),
                                     weight.strides(), op.dtype, op.dtype})
                    .run;
  kernel.packed_bytes = weight.bytes();
  return kernel;
}

}  // namespace tarn::cuda
