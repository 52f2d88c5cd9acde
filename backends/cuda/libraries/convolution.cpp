// Chooses a convolution's format and method, and moves its weight to and from that format.

#include <algorithm>
#include <limits>

#include "backends/cuda/copy.hpp"
#include "backends/cuda/libraries/cudnn_conv.hpp"
#include "backends/cuda/libraries/libraries.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace {

std::optional<Declined> objection(const Gpu& gpu, const Convolution& op) {
  if (op.dtype == DType::bf16 && gpu.architecture < 80)
    return Declined{"bf16 convolutions need compute capability 8.0"};
  int64_t largest =
      std::max({op.x().shape.elements(), op.y().shape.elements(), op.weight().shape.elements()});
  for (const Axis& axis : op.axes) {
    if (axis.before != axis.after) return Declined{"cuDNN pads both sides alike"};
    largest = std::max({largest, axis.input + axis.before + axis.after, axis.stride});
  }
  if (largest > std::numeric_limits<int>::max())
    return Declined{"cuDNN takes tensors below 2^31 elements"};
  return std::nullopt;
}

/// Tensor cores want channels-last; plain f32 kernels are faster channels-first.
MemoryFormat best_format(const Convolution& op) {
  const bool tensor_cores = size_of(op.dtype) == 2 || (op.dtype == DType::f32 && op.allow_tf32);
  return tensor_cores ? MemoryFormat::channels_last : MemoryFormat::channels_first;
}

Kernel with_row_major_weight(const Gpu& gpu, const Convolution& op, Kernel kernel) {
  const TensorType plain = op.weight();
  const TensorType native{plain.shape, op.dtype, op.format};
  if (op.format == MemoryFormat::channels_first || plain.shape[1] == 1 || plain.strides()[1] == 1)
    return kernel;
  if (op.pass != Convolution::Pass::weight) {
    kernel.pack =
        kernel_for(gpu, Copy{plain.shape, plain.strides(), native.strides(), op.dtype, op.dtype})
            .run;
    kernel.packed_bytes = native.bytes();
    return kernel;
  }
  kernel.run = [convolve = kernel.run, at = append_scratch(kernel.scratch_bytes, native.bytes()),
                unpack = kernel_for(gpu, Copy{plain.shape, native.strides(), plain.strides(),
                                              op.dtype, op.dtype})
                             .run](const Buffers& buffers) {
    void* gradient = advanced(buffers.scratch, at);
    convolve({buffers.in, {gradient}, buffers.scratch, buffers.stream});
    unpack({{gradient}, buffers.out, nullptr, buffers.stream});
  };
  return kernel;
}

Prepared in_format(Backend& backend, const Gpu& gpu, ConvolutionLayer op, MemoryFormat format) {
  op.convolution.format = format;
  const auto cudnn = std::make_shared<const CudnnConv>(gpu, op);
  const std::vector<CudnnConv::Method> methods = cudnn->methods();
  if (methods.empty()) return Declined{"cuDNN has no algorithm for it"};
  const CudnnConv::Method method =
      op.convolution.tune ? fastest_method(backend, gpu, *cudnn, methods) : methods[0];
  const bool is_layer = op.bias || op.accumulate || !op.activation.empty();
  return with_row_major_weight(gpu, op.convolution,
                               {.name = method.name(),
                                .run =
                                    [=, index = gpu.index](const Buffers& buffers) {
                                      with_room(index,
                                                [&] { check_cudnn(cudnn->run(method, buffers)); });
                                    },
                                .scratch_bytes = method.workspace_bytes,
                                .rearranged = is_layer ? Op(op) : Op(op.convolution),
                                .warm_up = [=] { cudnn->warm_up(method); }});
}

}  // namespace

Prepared kernel_for(Backend& backend, const Gpu& gpu, const ConvolutionLayer& asked) {
  const Convolution& op = asked.convolution;
  if (auto declined = objection(gpu, op)) return *declined;
  Prepared best = in_format(backend, gpu, asked, op.free_format ? best_format(op) : op.format);
  if (op.free_format && std::holds_alternative<Declined>(best))
    best = in_format(backend, gpu, asked, MemoryFormat::channels_first);
  return best;
}

}  // namespace tarn::cuda
