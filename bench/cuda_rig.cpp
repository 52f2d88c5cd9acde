#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>

#include "backends/cuda/gpu.hpp"
#include "backends/cuda/libraries/handles.hpp"
#include "bench/rig.hpp"

#ifdef TARN_WITH_CUDNN
#include <cudnn.h>
#endif

namespace tarn::bench {
namespace {

using cuda::check;

#ifdef TARN_WITH_CUDNN
using cuda::create;

/// cuDNN has no 1-D pooling, so that gets a unit height.
std::shared_ptr<cudnnTensorStruct> describe(TensorType type) {
  if (type.shape.rank() == 3) type.shape.insert(type.shape.begin() + 2, 1);
  const Shape strides = type.strides();
  const auto dtype = type.dtype == DType::f32   ? CUDNN_DATA_FLOAT
                     : type.dtype == DType::f16 ? CUDNN_DATA_HALF
                                                : CUDNN_DATA_BFLOAT16;
  auto tensor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  cudnnSetTensorNdDescriptor(tensor.get(), dtype, type.shape.rank(),
                             std::vector<int>(type.shape.begin(), type.shape.end()).data(),
                             std::vector<int>(strides.begin(), strides.end()).data());
  return tensor;
}

Call bare_cudnn(const Problem& problem) {
  static const auto handle = create(cudnnCreate, cudnnDestroy);
  const Pooling& pooling = problem.op.pooling;
  std::vector<int> kernel, padding, strides;
  for (const Axis& axis : std::span(pooling.axes).last(std::max(pooling.rank, 2))) {
    if (axis.adaptive || axis.dilation != 1 || axis.before != axis.after || axis.overhang() != 0)
      return {};
    kernel.push_back(static_cast<int>(axis.kernel));
    padding.push_back(static_cast<int>(axis.before));
    strides.push_back(static_cast<int>(axis.stride));
  }
  const auto mode = pooling.kind == PoolKind::max ? CUDNN_POOLING_MAX
                    : pooling.count_include_pad   ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                                  : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
  const auto windows = create(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
  cudnnSetPoolingNdDescriptor(windows.get(), mode, CUDNN_PROPAGATE_NAN,
                              static_cast<int>(kernel.size()), kernel.data(), padding.data(),
                              strides.data());

  auto run = [windows, x = describe(problem.op.x), y = describe(problem.op.y()),
              &problem](int set) {
    const float one = 1;
    const float zero = 0;
    void* input = problem.x[set].raw_data();
    void* output = problem.y[set].raw_data();
    const cudnnStatus_t status = cudnnPoolingForward(handle.get(), windows.get(), &one, x.get(),
                                                     input, &zero, y.get(), output);
    if (!problem.train || status != CUDNN_STATUS_SUCCESS) return status;
    return cudnnPoolingBackward(handle.get(), windows.get(), &one, y.get(), output, y.get(),
                                problem.dy[set].raw_data(), x.get(), input, &zero, x.get(),
                                problem.dx[set].raw_data());
  };
  return at_least_f32(problem.op.x.dtype) == DType::f32 && run(0) == CUDNN_STATUS_SUCCESS
             ? Call(run)
             : Call();
}
#else
Call bare_cudnn(const Problem& /*problem*/) { return {}; }
#endif

class CudaRig final : public Rig {
 public:
  explicit CudaRig(const Device& device) {
    // The events and the peer must be on the GPU that holds the tensors.
    cudaPointerAttributes where{};
    check(cudaPointerGetAttributes(&where, device.allocate(1).get()), "find the GPU");
    check(cudaSetDevice(where.device), "select the GPU");
    for (cudaEvent_t& event : events_) check(cudaEventCreate(&event), "create an event");
  }

  double time(const Call& call) override {
    // Slow peers get fewer rounds. The first warms up, and lets the host run ahead of the device.
    call(0);
    const auto start = std::chrono::steady_clock::now();
    check(cudaDeviceSynchronize(), "finish a call");
    const bool is_slow = std::chrono::steady_clock::now() - start > std::chrono::milliseconds(3);
    const std::span events = std::span(events_).first(is_slow ? 2 : events_.size());
    for (cudaEvent_t event : events) {
      for (int set = 0; set < rotation; ++set) call(set);
      check(cudaEventRecord(event), "record an event");
    }
    check(cudaEventSynchronize(events.back()), "finish the calls");
    std::vector<double> times;
    for (std::size_t i = 1; i < events.size(); ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events_[i - 1], events_[i]), "read a time");
      times.push_back(milliseconds * 1000.0 / rotation);
    }
    return median(times);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice), "copy");
  }

  std::string peer_name() const override { return "cudnn"; }
  Call peer(const Problem& problem) override { return bare_cudnn(problem); }

 private:
  std::array<cudaEvent_t, 8> events_{};
};

}  // namespace

std::unique_ptr<Rig> cuda_rig(const Device& device) { return std::make_unique<CudaRig>(device); }

}  // namespace tarn::bench
