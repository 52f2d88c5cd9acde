#include "backends/cuda/libraries/cudnn_conv.hpp"

#include <algorithm>

#include "backends/cuda/fused/fused.hpp"
#include "backends/cuda/libraries/handles.hpp"
#include "core/src/ops/rules.hpp"

namespace tarn::cuda {
namespace {

using Pass = Convolution::Pass;

constexpr Library cudnn{"cudnn", CUDNN_MAJOR};
TARN_IMPORT(cudnn, cudnnConvolutionBackwardData);
TARN_IMPORT(cudnn, cudnnConvolutionBackwardFilter);
TARN_IMPORT(cudnn, cudnnConvolutionBiasActivationForward);
TARN_IMPORT(cudnn, cudnnConvolutionForward);
TARN_IMPORT(cudnn, cudnnCreate);
TARN_IMPORT(cudnn, cudnnCreateActivationDescriptor);
TARN_IMPORT(cudnn, cudnnCreateConvolutionDescriptor);
TARN_IMPORT(cudnn, cudnnCreateFilterDescriptor);
TARN_IMPORT(cudnn, cudnnCreateTensorDescriptor);
TARN_IMPORT(cudnn, cudnnDestroy);
TARN_IMPORT(cudnn, cudnnDestroyActivationDescriptor);
TARN_IMPORT(cudnn, cudnnDestroyConvolutionDescriptor);
TARN_IMPORT(cudnn, cudnnDestroyFilterDescriptor);
TARN_IMPORT(cudnn, cudnnDestroyTensorDescriptor);
TARN_IMPORT(cudnn, cudnnGetConvolutionBackwardDataAlgorithm_v7);
TARN_IMPORT(cudnn, cudnnGetConvolutionBackwardDataWorkspaceSize);
TARN_IMPORT(cudnn, cudnnGetConvolutionBackwardFilterAlgorithm_v7);
TARN_IMPORT(cudnn, cudnnGetConvolutionBackwardFilterWorkspaceSize);
TARN_IMPORT(cudnn, cudnnGetConvolutionForwardAlgorithm_v7);
TARN_IMPORT(cudnn, cudnnGetConvolutionForwardWorkspaceSize);
TARN_IMPORT(cudnn, cudnnGetErrorString);
TARN_IMPORT(cudnn, cudnnGetVersion);
TARN_IMPORT(cudnn, cudnnSetActivationDescriptor);
TARN_IMPORT(cudnn, cudnnSetConvolutionGroupCount);
TARN_IMPORT(cudnn, cudnnSetConvolutionMathType);
TARN_IMPORT(cudnn, cudnnSetConvolutionNdDescriptor);
TARN_IMPORT(cudnn, cudnnSetFilterNdDescriptor);
TARN_IMPORT(cudnn, cudnnSetStream);
TARN_IMPORT(cudnn, cudnnSetTensorNdDescriptorEx);

constexpr std::size_t most_workspace_bytes = std::size_t{1} << 30;

/// cuDNN wants two axes at least.
std::vector<int> along_axes(const Convolution& op, int64_t Axis::* setting,
                            std::vector<int> first = {}) {
  for (const Axis& axis : std::span(op.axes).last(std::max(op.rank, 2)))
    first.push_back(static_cast<int>(axis.*setting));
  return first;
}

bool is_relu(const std::vector<Instruction>& activation) {
  return activation.size() == 3 && activation[1].code == Opcode::relu;
}

bool is_winograd(Pass pass, int algorithm) {
  switch (pass) {
    case Pass::forward: return algorithm >= CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD;
    case Pass::data: return algorithm >= CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD;
    default: return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED;
  }
}

/// Adds the bias and applies the activation in place. In: y, the bias. Out: y.
Kernel finishing_kernel(const Gpu& gpu, const ConvolutionLayer& op) {
  if (!op.bias && op.activation.empty()) return {};
  const TensorType y = op.convolution.y();
  Fused finish{y.shape, 0, {{y.dtype, y.strides()}}, {{y.dtype, y.strides()}}};
  int sum = finish.add({Opcode::load, y.dtype});
  if (op.bias) {
    finish.inputs.emplace_back(Fused::Operand{y.dtype, Shape(y.shape.size(), 0)}).strides[1] = 1;
    sum = finish.add({Opcode::add, y.dtype, {sum, finish.add({Opcode::load, y.dtype, {}, 1})}});
  }
  if (op.activation.empty()) finish.add({Opcode::store, y.dtype, {sum}});
  // The sum stands in for the activation's load.
  for (std::size_t i = 1; i < op.activation.size(); ++i) {
    Instruction step = op.activation[i];
    for (int& argument : step.arguments) argument += sum;
    finish.add(step);
  }
  return std::get<Kernel>(kernel_for(gpu, finish));
}

/// The algorithms of one pass that give the same result every time, with their workspaces.
template <class Guess>
std::vector<CudnnConv::Method> offers(auto guess_algorithms, auto workspace_size, auto... problem) {
  std::array<Guess, 16> guesses{};
  int count = 0;
  std::vector<CudnnConv::Method> all;
  if (guess_algorithms(problem..., guesses.size(), &count, guesses.data()) != CUDNN_STATUS_SUCCESS)
    return all;
  for (const Guess& guess : std::span(guesses).first(count)) {
    std::size_t bytes = 0;
    if (guess.determinism == CUDNN_DETERMINISTIC &&
        std::ranges::count(all, static_cast<int>(guess.algo), &CudnnConv::Method::algorithm) == 0 &&
        workspace_size(problem..., guess.algo, &bytes) == CUDNN_STATUS_SUCCESS &&
        bytes <= most_workspace_bytes) {
      all.push_back({guess.algo, static_cast<int64_t>(bytes), false});
    }
  }
  return all;
}

cudnnHandle_t cudnn_handle(int gpu) { return handle_of(gpu, cudnnCreate, cudnnDestroy); }

/// The buffer itself if it is aligned to 16 bytes, and else a copy. Some of cuDNN's kernels fault
/// on less, which would leave the GPU unusable.
std::shared_ptr<void> aligned(const void* buffer, int64_t bytes, cudaStream_t stream) {
  if (reinterpret_cast<std::uintptr_t>(buffer) % 16 == 0)
    return {std::shared_ptr<void>(), const_cast<void*>(buffer)};
  void* copy = nullptr;
  check(cudaMallocAsync(&copy, bytes, stream), "allocate");
  std::shared_ptr<void> owner(copy, [stream](void* memory) { cudaFreeAsync(memory, stream); });
  check(cudaMemcpyAsync(copy, buffer, bytes, cudaMemcpyDeviceToDevice, stream), "copy");
  return owner;
}

}  // namespace

void check_cudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw_library_error(std::string("cuDNN failed: ") + cudnnGetErrorString(status),
                      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
}

std::size_t cudnn_version() { return cudnnGetVersion(); }

CudnnConv::CudnnConv(const Gpu& gpu, const ConvolutionLayer& op)
    : gpu_(gpu.index),
      op_(op),
      finish_(finishing_kernel(gpu, op)),
      weight_(create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor)),
      convolution_(create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)),
      activation_(create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor)) {
  const Convolution& pass = op.convolution;
  const Signature types = signature(pass, {});
  sizes_ = {types.inputs[0].bytes(), types.inputs[1].bytes(),
            pass.out_channels * size_of(pass.dtype), types.outputs[0].bytes()};
  const auto type =
      std::array{CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}.at(
          static_cast<int>(pass.dtype));
  const auto layout =
      pass.format == MemoryFormat::channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
  const int rank = std::max(pass.rank, 2);
  const auto extents = [&](const Shape& shape, int64_t Axis::* extent) {
    return along_axes(pass, extent, {static_cast<int>(shape[0]), static_cast<int>(shape[1])});
  };
  const auto tensor = [&](const std::vector<int>& shape) {
    auto descriptor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    check_cudnn(
        cudnnSetTensorNdDescriptorEx(descriptor.get(), layout, type, rank + 2, shape.data()));
    return descriptor;
  };
  x_ = tensor(extents(pass.x().shape, &Axis::input));
  y_ = tensor(extents(pass.y().shape, &Axis::output));
  bias_ = tensor({1, static_cast<int>(pass.out_channels), 1, 1, 1});
  check_cudnn(cudnnSetFilterNdDescriptor(weight_.get(), type, layout, rank + 2,
                                         extents(pass.weight().shape, &Axis::kernel).data()));

  check_cudnn(cudnnSetConvolutionNdDescriptor(
      convolution_.get(), rank, along_axes(pass, &Axis::before).data(),
      along_axes(pass, &Axis::stride).data(), along_axes(pass, &Axis::dilation).data(),
      CUDNN_CROSS_CORRELATION, pass.dtype == DType::f64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
  check_cudnn(cudnnSetConvolutionGroupCount(convolution_.get(), static_cast<int>(pass.groups)));
  const auto wide_math = pass.allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
  check_cudnn(cudnnSetConvolutionMathType(
      convolution_.get(), size_of(pass.dtype) == 2 ? CUDNN_TENSOR_OP_MATH : wide_math));
  const auto mode = is_relu(op.activation) ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY;
  check_cudnn(cudnnSetActivationDescriptor(activation_.get(), mode, CUDNN_PROPAGATE_NAN, 0));
}

std::vector<CudnnConv::Method> CudnnConv::methods() const {
  const Convolution& op = op_.convolution;
  auto* handle = cudnn_handle(gpu_);
  const std::vector<Method> offered =
      op.pass == Pass::forward
          ? offers<cudnnConvolutionFwdAlgoPerf_t>(
                cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
                handle, x_.get(), weight_.get(), convolution_.get(), y_.get())
      : op.pass == Pass::data ? offers<cudnnConvolutionBwdDataAlgoPerf_t>(
                                    cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                    cudnnGetConvolutionBackwardDataWorkspaceSize, handle,
                                    weight_.get(), y_.get(), convolution_.get(), x_.get())
                              : offers<cudnnConvolutionBwdFilterAlgoPerf_t>(
                                    cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                    cudnnGetConvolutionBackwardFilterWorkspaceSize, handle,
                                    x_.get(), y_.get(), convolution_.get(), weight_.get());
  // Winograd's transforms lose several bits: too many for a half, or for a window past 3 by 3.
  const bool suits_winograd =
      op.dtype == DType::f32 && std::ranges::max(op.axes, {}, &Axis::kernel).kernel <= 3;
  std::vector<Method> all;
  for (const Method& method : offered) {
    if (is_winograd(op.pass, method.algorithm) && !suits_winograd) continue;
    all.push_back(method);
    const bool can_fuse = is_relu(op_.activation) ||
                          (op_.activation.empty() &&
                           method.algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
    if (op_.bias && can_fuse) all.push_back({method.algorithm, method.workspace_bytes, true});
  }
  return all;
}

void CudnnConv::warm_up(const Method& method) const {
  if (!method.fused && finish_.warm_up) finish_.warm_up();
}

cudnnStatus_t CudnnConv::run(const Method& method, const Buffers& buffers) const {
  auto* stream = native(buffers.stream);
  const auto first = aligned(buffers.in[0], sizes_[0], stream);
  const auto second = aligned(buffers.in[1], sizes_[1], stream);
  const auto bias = aligned(op_.bias ? buffers.in[2] : nullptr, sizes_[2], stream);
  const auto result = aligned(buffers.out[0], sizes_[3], stream);
  const cudnnStatus_t status = run_aligned(
      method, {{first.get(), second.get(), bias.get()}, {result.get()}, buffers.scratch, stream});
  if (result.get() != buffers.out[0])
    check(
        cudaMemcpyAsync(buffers.out[0], result.get(), sizes_[3], cudaMemcpyDeviceToDevice, stream),
        "copy");
  return status;
}

cudnnStatus_t CudnnConv::run_aligned(const Method& method, const Buffers& buffers) const {
  auto* handle = cudnn_handle(gpu_);
  check_cudnn(cudnnSetStream(handle, native(buffers.stream)));
  const void* one = factor(op_.convolution.dtype, true);
  const void* old = factor(op_.convolution.dtype, op_.accumulate);
  const void* first = buffers.in[0];
  const void* second = buffers.in[1];
  void* result = buffers.out[0];
  if (op_.convolution.pass == Pass::data) {
    return cudnnConvolutionBackwardData(
        handle, one, weight_.get(), second, y_.get(), first, convolution_.get(),
        static_cast<cudnnConvolutionBwdDataAlgo_t>(method.algorithm), buffers.scratch,
        method.workspace_bytes, old, x_.get(), result);
  }
  if (op_.convolution.pass == Pass::weight) {
    return cudnnConvolutionBackwardFilter(
        handle, one, x_.get(), second, y_.get(), first, convolution_.get(),
        static_cast<cudnnConvolutionBwdFilterAlgo_t>(method.algorithm), buffers.scratch,
        method.workspace_bytes, old, weight_.get(), result);
  }
  const auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(method.algorithm);
  if (method.fused) {
    return cudnnConvolutionBiasActivationForward(
        handle, one, x_.get(), first, weight_.get(), second, convolution_.get(), algorithm,
        buffers.scratch, method.workspace_bytes, old, y_.get(), result, bias_.get(), buffers.in[2],
        activation_.get(), y_.get(), result);
  }
  const cudnnStatus_t status = cudnnConvolutionForward(
      handle, one, x_.get(), first, weight_.get(), second, convolution_.get(), algorithm,
      buffers.scratch, method.workspace_bytes, old, y_.get(), result);
  if (status == CUDNN_STATUS_SUCCESS && finish_.run)
    finish_.run({.in = {result, buffers.in[2]}, .out = {result}, .stream = buffers.stream});
  return status;
}

}  // namespace tarn::cuda
