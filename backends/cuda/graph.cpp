#include "backends/cuda/graph.hpp"

#include <algorithm>
#include <exception>
#include <mutex>
#include <thread>

namespace tarn::cuda {
namespace {

template <class Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// What `work` queues on a stream of its own, or null if the capture was spoilt.
Shared<cudaGraph_t> capture(const Work& work) {
  const Shared<cudaStream_t> owner = independent_stream();
  cudaStream_t stream = owner.get();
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

using Nodes = std::vector<cudaGraphNode_t>;

struct Capture {
  /// Null unless the stream is being captured.
  cudaGraph_t graph;
  /// What the next work on it would wait for.
  Nodes ends;
};

Capture capture_of(Stream stream) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* ends = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 13000
  const cudaGraphEdgeData* edges = nullptr;
  check(cudaStreamGetCaptureInfo(native(stream), &status, nullptr, &graph, &ends, &edges, &count),
        "look at a stream");
#else
  check(cudaStreamGetCaptureInfo(native(stream), &status, nullptr, &graph, &ends, &count),
        "look at a stream");
#endif
  if (status != cudaStreamCaptureStatusActive) return {};
  return {graph, {ends, ends + count}};
}

void wait_only_for(Nodes nodes, Stream stream) {
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
#if CUDART_VERSION >= 13000
  check(cudaStreamUpdateCaptureDependencies(native(stream), nodes.data(), nullptr, nodes.size(),
                                            cudaStreamSetCaptureDependencies),
        "order a graph");
#else
  check(cudaStreamUpdateCaptureDependencies(native(stream), nodes.data(), nodes.size(),
                                            cudaStreamSetCaptureDependencies),
        "order a graph");
#endif
}

/// A graph's destructor must not call CUDA, which freeing a block may do.
void drop_elsewhere(void* block) {
  std::thread([block] { delete static_cast<std::shared_ptr<void>*>(block); }).detach();
}

Work instantiated(int index, Work work) {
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

thread_local bool is_provisional = false;

/// Work that runs as it is until its kernels have settled, and from then on as a graph.
class Settling {
 public:
  Settling(int index, Work work) : index_(index), work_(std::move(work)) {}

  void run(Stream stream) {
    const std::scoped_lock lock(mutex_);
    try {
      if (runs_++ == settling_runs)
        work_ = with_room(index_, [&] { return instantiated(index_, work_); });
    } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the work also runs as it is.
    }
    work_(stream);
  }

 private:
  int index_;
  Work work_;
  std::mutex mutex_;
  int64_t runs_ = 0;
};

}  // namespace

std::shared_ptr<CUstream_st> independent_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return {stream, cudaStreamDestroy};
}

Work as_graph(int index, Work work) {
  is_provisional = false;
  Work graph = instantiated(index, work);
  if (!is_provisional) return graph;
  return std::bind_front(&Settling::run, std::make_shared<Settling>(index, std::move(work)));
}

void mark_capture_as_provisional() { is_provisional = true; }

void run_tasks(const std::vector<Backend::Task>& tasks, Stream stream) {
  const Capture start = capture_of(stream);
  if (start.graph == nullptr) {
    for (const Backend::Task& task : tasks) task.work(stream);
    return;
  }
  std::vector<Nodes> ends;
  std::vector<bool> is_awaited(tasks.size());
  const auto add = [](Nodes& nodes, const Nodes& more) {
    nodes.insert(nodes.end(), more.begin(), more.end());
  };
  for (const Backend::Task& task : tasks) {
    Nodes awaited = start.ends;
    for (const std::size_t earlier : task.after) {
      add(awaited, ends[earlier]);
      is_awaited[earlier] = true;
    }
    wait_only_for(awaited, stream);
    task.work(stream);
    ends.push_back(capture_of(stream).ends);
  }
  Nodes last;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (!is_awaited[i]) add(last, ends[i]);
  }
  wait_only_for(last, stream);
}

cudaGraph_t capturing_graph(Stream stream) { return capture_of(stream).graph; }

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
