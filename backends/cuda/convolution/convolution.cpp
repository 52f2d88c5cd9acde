#include "backends/cuda/convolution/convolution.hpp"

#include "backends/cuda/fused/fused.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace {

/// Tensor cores want channels-last; plain f32 kernels are faster channels-first.
MemoryFormat best_format(const Convolution& op) {
  const bool tensor_cores =
      size_of(op.dtype) == 2 || (op.dtype == DType::f32 && op.leeway.allow_tf32);
  return tensor_cores ? MemoryFormat::channels_last : MemoryFormat::channels_first;
}

Prepared in_format(const Site& site, ConvolutionLayer layer, MemoryFormat format) {
  layer.convolution.format = format;
  std::optional<Kernel> own = depthwise_kernel(site.gpu, layer);
  if (!own) own = folded_kernel(site, layer);
  Prepared prepared = own ? *std::move(own) : cudnn_convolution(site, layer);
  if (auto* kernel = std::get_if<Kernel>(&prepared)) kernel->rearranged = as_op(layer);
  return prepared;
}

/// In: the pass's result, y as it was, the bias. Out: y.
Fused finishing_program(const ConvolutionLayer& layer) {
  const TensorType y = layer.convolution.y();
  const Fused::Operand whole{y.dtype, y.strides()};
  const Fused::Operand unused{y.dtype, Shape(y.shape.size())};
  Fused finish{y.shape, 0, {whole, layer.accumulate ? whole : unused, unused}, {whole}};
  finish.inputs[2].strides[1] = layer.bias ? 1 : 0;
  int sum = finish.add({Opcode::load, y.dtype});
  for (const auto& [input, is_added] : {std::pair(2, layer.bias), {1, layer.accumulate}}) {
    if (is_added)
      sum =
          finish.add({Opcode::add, y.dtype, {sum, finish.add({Opcode::load, y.dtype, {}, input})}});
  }
  if (layer.activation.empty()) finish.add({Opcode::store, y.dtype, {sum}});
  // The sum stands in for the activation's load.
  for (std::size_t i = 1; i < layer.activation.size(); ++i) {
    Instruction step = layer.activation[i];
    for (int& argument : step.used()) argument += sum;
    finish.add(step);
  }
  return finish;
}

}  // namespace

Op as_op(const ConvolutionLayer& layer) {
  return layer.bias || layer.accumulate || !layer.activation.empty() ? Op(layer)
                                                                     : layer.convolution;
}

Kernel as_layer(const Gpu& gpu, const ConvolutionLayer& layer, Kernel pass) {
  if (std::holds_alternative<Convolution>(as_op(layer))) return pass;
  const Kernel finish = std::get<Kernel>(kernel_for(gpu, finishing_program(layer)));
  const int64_t sums_at =
      layer.accumulate ? append_scratch(pass.scratch_bytes, layer.convolution.y().bytes()) : -1;
  pass.run = [convolve = pass.run, finish, sums_at](const Buffers& buffers) {
    Buffers own = buffers;
    if (sums_at >= 0) own.out[0] = advanced(buffers.scratch, sums_at);
    convolve(own);
    finish.run({{own.out[0], buffers.out[0], buffers.in[2]}, buffers.out, nullptr, buffers.stream});
  };
  pass.warm_up = [first = pass.warm_up, finish] {
    if (first) first();
    finish.warm_up();
  };
  return pass;
}

Prepared convolution_kernel(const Site& site, const ConvolutionLayer& asked) {
  const Convolution& op = asked.convolution;
  Prepared best = in_format(site, asked, op.free_format ? best_format(op) : op.format);
  if (op.free_format && std::holds_alternative<Declined>(best))
    best = in_format(site, asked, MemoryFormat::channels_first);
  return best;
}

}  // namespace tarn::cuda
