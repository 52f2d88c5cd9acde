#include "backends/cuda/graph.hpp"

#include <exception>
#include <thread>

namespace tarn::cuda {
namespace {

template <class Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// What `work` queues on a stream of its own, or null if the capture was spoilt.
Shared<cudaGraph_t> capture(const Work& work) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  const Shared<cudaStream_t> owner(stream, cudaStreamDestroy);
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "begin a graph");
  std::exception_ptr failure;
  try {
    work(stream);
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t handle = nullptr;
  if (cudaStreamEndCapture(stream, &handle) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  Shared<cudaGraph_t> graph(handle, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  return graph;
}

/// A graph's destructor must not call CUDA, which freeing a block may do.
void drop_elsewhere(void* block) {
  std::thread([block] { delete static_cast<std::shared_ptr<void>*>(block); }).detach();
}

}  // namespace

Work as_graph(int index, Work work) {
  const Shared<cudaGraph_t> captured = capture(work);
  if (captured == nullptr) return work;
  cudaGraphExec_t handle = nullptr;
  check(cudaGraphInstantiate(&handle, captured.get(), 0), "build a graph");
  const auto destroy = [index](cudaGraphExec_t old) {
    try {
      const CurrentGpu current(index);
      cudaGraphExecDestroy(old);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): at exit, CUDA may be gone already.
    }
  };
  // The graph points into whatever `work` owns, so that lives on with it.
  return [index, graph = Shared<cudaGraphExec_t>(handle, destroy),
          owned = std::move(work)](Stream stream) {
    const CurrentGpu launching(index);
    check(cudaGraphLaunch(graph.get(), native(stream)), "launch a graph");
  };
}

cudaGraph_t capturing_graph(Stream stream) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
#if CUDART_VERSION >= 13000
  check(
      cudaStreamGetCaptureInfo(native(stream), &status, nullptr, &graph, nullptr, nullptr, nullptr),
      "look at a stream");
#else
  check(cudaStreamGetCaptureInfo(native(stream), &status, nullptr, &graph, nullptr, nullptr),
        "look at a stream");
#endif
  return status == cudaStreamCaptureStatusActive ? graph : nullptr;
}

void lend_to_capture(const std::shared_ptr<void>& block, Stream stream) {
  cudaGraph_t graph = capturing_graph(stream);
  if (graph == nullptr) return;
  cudaUserObject_t holder = nullptr;
  check(cudaUserObjectCreate(&holder, new std::shared_ptr<void>(block), drop_elsewhere, 1,
                             cudaUserObjectNoDestructorSync),
        "lend memory to a graph");
  check(cudaGraphRetainUserObject(graph, holder, 1, cudaGraphUserObjectMove),
        "lend memory to a graph");
}

}  // namespace tarn::cuda
