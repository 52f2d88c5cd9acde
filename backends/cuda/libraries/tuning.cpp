#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "backends/cuda/libraries/cudnn_conv.hpp"
#include "backends/cuda/libraries/handles.hpp"
#include "backends/cuda/libraries/libraries.hpp"
#include "core/src/files/disk_cache.hpp"

namespace tarn::cuda {
namespace {

std::atomic<int64_t> tuned = 0;

/// In every floating-point type, bytes of the one are a small number and of the other NaN.
constexpr int small_byte = 0x11;
constexpr int nan_byte = 0xff;

/// Tensors and a stream for trying methods on.
class TestBed {
 public:
  TestBed(Backend& backend, const Gpu& gpu, const CudnnConv& convolution)
      : backend_(backend),
        gpu_(gpu.index),
        convolution_(convolution),
        dtype_(convolution.op().convolution.dtype),
        accumulates_(convolution.op().accumulate),
        sizes_(convolution.sizes()) {
    for (const Role role : {x, weight, bias, y}) memory_[role] = try_allocate(sizes_[role]);
  }

  /// Infinite if the method cannot be used.
  float milliseconds(const CudnnConv::Method& method) const {
    const std::shared_ptr<void> workspace = try_allocate(method.workspace_bytes);
    const Buffers buffers{{memory_[x].get(), memory_[weight].get(), memory_[bias].get()},
                          {memory_[y].get()},
                          workspace.get(),
                          stream_.get()};
    float best = std::numeric_limits<float>::infinity();
    if (workspace == nullptr || std::ranges::count(memory_, nullptr) > 0) return best;
    fill(bias);
    if (convolution_.run(method, buffers) != CUDNN_STATUS_SUCCESS ||
        (method.fused && !last_is_nan()))
      return best;
    // Unless it accumulates, what y held must not matter.
    fill(y);
    if (convolution_.run(method, buffers) != CUDNN_STATUS_SUCCESS ||
        (last_is_nan() ? !accumulates_ : accumulates_ && method.fused))
      return best;

    fill(none);
    // As a graph, because with a small batch the cost of launching would hide the kernels' own.
    const Work replay = backend_.record([&](Stream stream) {
      Buffers recorded = buffers;
      recorded.stream = stream;
      for (int i = 0; i < 3; ++i) check_cudnn(convolution_.run(method, recorded));
    });
    for (int round = 0; round < 3; ++round) {
      check(cudaEventRecord(start_.get(), stream_.get()), "time a convolution");
      replay(stream_.get());
      check(cudaEventRecord(end_.get(), stream_.get()), "time a convolution");
      check(cudaEventSynchronize(end_.get()), "time a convolution");
      float elapsed = 0;
      check(cudaEventElapsedTime(&elapsed, start_.get(), end_.get()), "time a convolution");
      best = std::min(best, elapsed);
    }
    return best;
  }

 private:
  enum Role : std::uint8_t { x, weight, bias, y, none };

  /// Null if the GPU has no room.
  std::shared_ptr<void> try_allocate(int64_t bytes) const {
    bytes = std::max<int64_t>(bytes, 1);
    void* memory = backend_.allocate(bytes);
    if (memory == nullptr) {
      empty_cache(gpu_);
      memory = backend_.allocate(bytes);
    }
    return {memory, [this](void* old) { backend_.release(old); }};
  }

  void fill(Role spoilt) const {
    for (const Role role : {x, weight, bias, y}) {
      check(cudaMemsetAsync(memory_[role].get(), role == spoilt ? nan_byte : small_byte,
                            sizes_[role], stream_.get()),
            "fill memory");
    }
  }

  bool last_is_nan() const {
    return visit_dtype(dtype_, [&]<class T>(T value) {
      const std::byte* last =
          static_cast<const std::byte*>(memory_[y].get()) + sizes_[y] - sizeof value;
      check(cudaMemcpyAsync(&value, last, sizeof value, cudaMemcpyDeviceToHost, stream_.get()),
            "read a result");
      check(cudaStreamSynchronize(stream_.get()), "try a convolution");
      return std::isnan(static_cast<double>(value));
    });
  }

  Backend& backend_;
  int gpu_;
  const CudnnConv& convolution_;
  DType dtype_;
  bool accumulates_;
  std::array<int64_t, 4> sizes_;
  std::array<std::shared_ptr<void>, 4> memory_;
  std::shared_ptr<CUstream_st> stream_ = create(cudaStreamCreate, cudaStreamDestroy);
  std::shared_ptr<CUevent_st> start_ = create(cudaEventCreate, cudaEventDestroy);
  std::shared_ptr<CUevent_st> end_ = create(cudaEventCreate, cudaEventDestroy);
};

std::string key_of(const Gpu& gpu, const ConvolutionLayer& op) {
  std::string key = fmt::format("{}, cuDNN {}: {} {} {} {}", gpu.name, cudnn_version(),
                                to_string(op), op.convolution.allow_tf32, op.bias, op.accumulate);
  for (const Instruction& step : op.activation)
    key += fmt::format(" {}", static_cast<int>(step.code));
  return key;
}

}  // namespace

CudnnConv::Method fastest_method(Backend& backend, const Gpu& gpu, const CudnnConv& convolution,
                                 const std::vector<CudnnConv::Method>& methods) {
  if (methods.size() == 1) return methods[0];
  const DiskCache cache = DiskCache::of_user();
  const std::string key = key_of(gpu, convolution.op());
  const auto known =
      std::ranges::find(methods, cache.find(key).value_or(""), &CudnnConv::Method::name);
  if (known != methods.end()) return *known;

  ++tuned;
  const TestBed bed(backend, gpu, convolution);
  std::vector<float> times;
  times.reserve(methods.size());
  for (const CudnnConv::Method& method : methods) times.push_back(bed.milliseconds(method));
  // If there was no room to try any, this is the first, which leaves the activation to us.
  const auto best = std::ranges::min_element(times);
  const CudnnConv::Method& method = methods.at(best - times.begin());
  if (std::isfinite(*best)) cache.keep(key, method.name());
  return method;
}

int64_t tunings() { return tuned; }

}  // namespace tarn::cuda
