#include <fmt/format.h>

#include <future>

#include "backends/builtin.hpp"
#include "backends/cuda/compiler.hpp"
#include "backends/cuda/convolution/convolution.hpp"
#include "backends/cuda/copy.hpp"
#include "backends/cuda/fused/fused.hpp"
#include "backends/cuda/gather.hpp"
#include "backends/cuda/gpu.hpp"
#include "backends/cuda/graph.hpp"
#include "backends/cuda/libraries/libraries.hpp"
#include "backends/cuda/libraries/nccl.hpp"
#include "backends/cuda/pool/pool.hpp"
#include "tarn/error.hpp"

namespace tarn::cuda {
namespace {

class CudaBackend final : public Backend, public Linkable {
 public:
  explicit CudaBackend(int index) : gpu_(Gpu::find(index)) {
    // NVRTC is slow to start. It can do so while the GPU does, rather than in a layer's first call.
    auto compiler_started = std::async(std::launch::async, [&] {
      compile_once({"copy.cuh", "fill<f32>"}, gpu_.architecture, gpu_.held_back);
    });
    const CurrentGpu opened(index);
    compiler_started.get();
  }

  std::string description() const override {
    return fmt::format("{}, compute capability {}.{}, {} GiB, CUDA {}.{}", gpu_.name,
                       gpu_.architecture / 10, gpu_.architecture % 10, gpu_.memory_bytes >> 30,
                       CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  }

  Prepared prepare(const Op& op) override {
    try {
      return with_room(gpu_.index, [&] { return kernel_or_reason(op); });
    } catch (const Unsupported& missing_library) {
      return Declined{missing_library.what()};
    }
  }

  bool is_host() const override { return false; }

  void* allocate(int64_t bytes) override {
    const CurrentGpu current(gpu_.index);
    const DespiteCapture allowed;
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocate");
    return memory;
  }

  void release(void* memory) noexcept override {
    try {
      const CurrentGpu current(gpu_.index);
      const DespiteCapture allowed;
      check(cudaFree(memory), "free memory");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): at exit, CUDA may be gone already.
    }
  }

  void lend_to_recording(const std::shared_ptr<void>& block, Stream stream) override {
    const CurrentGpu current(gpu_.index);
    lend_to_capture(block, stream);
  }

  bool is_recording(Stream stream) override {
    const CurrentGpu current(gpu_.index);
    return capturing_graph(stream) != nullptr;
  }

  int64_t reuse_limit() const override { return gpu_.memory_bytes / 4; }

  void upload(void* to, const void* from_host, int64_t bytes, Stream stream) override {
    transfer(to, from_host, bytes, cudaMemcpyHostToDevice, stream);
  }

  void download(void* to_host, const void* from, int64_t bytes, Stream stream) override {
    transfer(to_host, from, bytes, cudaMemcpyDeviceToHost, stream);
  }

  void synchronize(Stream stream) override {
    const CurrentGpu current(gpu_.index);
    check(cudaStreamSynchronize(native(stream)), "finish its work");
  }

  std::shared_ptr<void> new_stream() override {
    const CurrentGpu current(gpu_.index);
    return independent_stream();
  }

  void order_after(Stream waiter, Stream other) override {
    const CurrentGpu current(gpu_.index);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    const std::shared_ptr<void> owner(event, cudaEventDestroy);
    check(cudaEventRecord(event, native(other)), "mark a stream");
    check(cudaStreamWaitEvent(native(waiter), event, 0), "order two streams");
  }

  Work record(Work work) override {
    return with_room(gpu_.index, [&] { return as_graph(gpu_.index, work); });
  }

  Work record_tasks(std::vector<Task> tasks) override {
    return record(std::bind_front(run_tasks, std::move(tasks)));
  }

  std::unique_ptr<Link> link(const Ranks& ranks) override { return nccl_link(gpu_.index, ranks); }

 private:
  Prepared kernel_or_reason(const Op& op) {
    const Site site{*this, gpu_};
    return std::visit(
        Overloaded{
            [&](const Convolution& pass) { return convolution_kernel(site, {pass}); },
            [&](const ConvolutionLayer& layer) { return convolution_kernel(site, layer); },
            [](const FrozenConvolution&) -> Prepared { return Declined{"it takes the layer"}; },
            [&](const Matmul& product) { return cublas_product(site, product, false); },
            [&](const MatmulLayer& layer) { return cublas_product(site, layer.product, true); },
            [&](const FusedAttention& attention) { return cudnn_attention(site, attention); },
            [&](const auto& other) -> Prepared { return kernel_for(gpu_, other); }},
        op);
  }

  void transfer(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind, Stream stream) {
    const CurrentGpu current(gpu_.index);
    check(cudaMemcpyAsync(to, from, bytes, kind, native(stream)), "copy to or from the host");
    synchronize(stream);
  }

  Gpu gpu_;
};

}  // namespace

std::shared_ptr<Backend> open(int index) { return std::make_shared<CudaBackend>(index); }

}  // namespace tarn::cuda
