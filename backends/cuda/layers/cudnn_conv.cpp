#include "backends/cuda/layers/cudnn_conv.hpp"

#include <algorithm>

#include "backends/cuda/layers/handles.hpp"

namespace tarn::cuda {
namespace {

constexpr Library cudnn{"cudnn", CUDNN_MAJOR};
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
TARN_IMPORT(cudnn, cudnnGetConvolutionForwardAlgorithm_v7);
TARN_IMPORT(cudnn, cudnnGetConvolutionForwardWorkspaceSize);
TARN_IMPORT(cudnn, cudnnGetErrorString);
TARN_IMPORT(cudnn, cudnnSetActivationDescriptor);
TARN_IMPORT(cudnn, cudnnSetConvolution2dDescriptor);
TARN_IMPORT(cudnn, cudnnSetConvolutionGroupCount);
TARN_IMPORT(cudnn, cudnnSetConvolutionMathType);
TARN_IMPORT(cudnn, cudnnSetFilter4dDescriptor);
TARN_IMPORT(cudnn, cudnnSetStream);
TARN_IMPORT(cudnn, cudnnSetTensor4dDescriptor);

constexpr std::size_t most_workspace_bytes = std::size_t{1} << 30;

int as_int(int64_t value) { return static_cast<int>(value); }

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

CudnnConv::CudnnConv(const Gpu& gpu, const Conv& op, MemoryFormat format)
    : gpu_(gpu.index),
      op_(op),
      finish_(add_and_activate(gpu, {op.y_shape(), op.dtype, format}, op.activation)),
      weight_(create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor)),
      convolution_(create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)),
      activation_(create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor)) {
  const auto type = op.dtype == DType::f32   ? CUDNN_DATA_FLOAT
                    : op.dtype == DType::f16 ? CUDNN_DATA_HALF
                                             : CUDNN_DATA_BFLOAT16;
  const auto layout = format == MemoryFormat::channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
  const auto tensor = [&](const Shape& shape) {
    auto descriptor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    check_cudnn(cudnnSetTensor4dDescriptor(descriptor.get(), layout, type, as_int(shape[0]),
                                           as_int(shape[1]), as_int(shape[2]), as_int(shape[3])));
    return descriptor;
  };
  x_ = tensor(op.x_shape());
  y_ = tensor(op.y_shape());
  bias_ = tensor({1, op.out_channels, 1, 1});
  const Shape filter = op.weight_shape();
  check_cudnn(cudnnSetFilter4dDescriptor(weight_.get(), type, layout, as_int(filter[0]),
                                         as_int(filter[1]), as_int(filter[2]), as_int(filter[3])));

  const auto& [height, width] = op.axes;
  check_cudnn(cudnnSetConvolution2dDescriptor(
      convolution_.get(), as_int(height.before), as_int(width.before), as_int(height.stride),
      as_int(width.stride), as_int(height.dilation), as_int(width.dilation),
      CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check_cudnn(cudnnSetConvolutionGroupCount(convolution_.get(), as_int(op.groups)));
  const auto f32_math = op.allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
  check_cudnn(cudnnSetConvolutionMathType(
      convolution_.get(), op.dtype == DType::f32 ? f32_math : CUDNN_TENSOR_OP_MATH));
  const auto mode =
      op.activation.kind == Activation::relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY;
  check_cudnn(cudnnSetActivationDescriptor(activation_.get(), mode, CUDNN_PROPAGATE_NAN, 0));
}

std::vector<CudnnConv::Method> CudnnConv::methods() const {
  std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> guesses{};
  int count = 0;
  check_cudnn(cudnnGetConvolutionForwardAlgorithm_v7(cudnn_handle(gpu_), x_.get(), weight_.get(),
                                                     convolution_.get(), y_.get(), guesses.size(),
                                                     &count, guesses.data()));
  const bool suits_winograd =
      op_.dtype == DType::f32 && std::max(op_.axes[0].kernel, op_.axes[1].kernel) <= 3;
  std::vector<Method> all;
  for (const auto& guess : std::span(guesses).first(count)) {
    std::size_t bytes = 0;
    const bool offered = std::ranges::count(all, guess.algo, &Method::algorithm) == 0 &&
                         cudnnGetConvolutionForwardWorkspaceSize(
                             cudnn_handle(gpu_), x_.get(), weight_.get(), convolution_.get(),
                             y_.get(), guess.algo, &bytes) == CUDNN_STATUS_SUCCESS;
    // Winograd's transforms lose several bits: too many for a half, or for a window past 3 by 3.
    const bool is_winograd = guess.algo == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD ||
                             guess.algo == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED;
    if (!offered || bytes > most_workspace_bytes || (is_winograd && !suits_winograd)) continue;
    all.push_back({guess.algo, static_cast<int64_t>(bytes), false});
    const bool can_fuse = op_.activation.kind == Activation::relu ||
                          (op_.activation.kind == Activation::none &&
                           guess.algo == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
    if (can_fuse) all.push_back({guess.algo, static_cast<int64_t>(bytes), true});
  }
  return all;
}

cudnnStatus_t CudnnConv::run(const Method& method, const Buffers& buffers) const {
  auto* stream = native(buffers.stream);
  const auto x = aligned(buffers.in[0], op_.x().bytes(), stream);
  const auto bias = aligned(buffers.in[2], op_.out_channels * size_of(op_.dtype), stream);
  const auto y = aligned(buffers.out[0], op_.y().bytes(), stream);
  const cudnnStatus_t status = run_aligned(
      method, {{x.get(), buffers.in[1], bias.get()}, {y.get()}, buffers.scratch, stream});
  if (y.get() != buffers.out[0]) {
    check(
        cudaMemcpyAsync(buffers.out[0], y.get(), op_.y().bytes(), cudaMemcpyDeviceToDevice, stream),
        "copy");
  }
  return status;
}

cudnnStatus_t CudnnConv::run_aligned(const Method& method, const Buffers& buffers) const {
  auto* handle = cudnn_handle(gpu_);
  check_cudnn(cudnnSetStream(handle, native(buffers.stream)));
  const float one = 1;
  const float old = op_.accumulate ? 1 : 0;
  const void* bias = buffers.in[2];
  void* y = buffers.out[0];
  if (method.fused) {
    return cudnnConvolutionBiasActivationForward(
        handle, &one, x_.get(), buffers.in[0], weight_.get(), buffers.in[1], convolution_.get(),
        method.algorithm, buffers.scratch, method.workspace_bytes, &old, y_.get(), y, bias_.get(),
        bias, activation_.get(), y_.get(), y);
  }
  const cudnnStatus_t status = cudnnConvolutionForward(
      handle, &one, x_.get(), buffers.in[0], weight_.get(), buffers.in[1], convolution_.get(),
      method.algorithm, buffers.scratch, method.workspace_bytes, &old, y_.get(), y);
  if (status == CUDNN_STATUS_SUCCESS)
    finish_.run({.in = {y, nullptr, bias}, .out = {y}, .stream = buffers.stream});
  return status;
}

}  // namespace tarn::cuda
