#pragma once

#include "backends/cuda/gpu.hpp"

namespace tarn::testing {

/// By default, one that does not wait for the default stream.
inline std::shared_ptr<CUstream_st> new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  cuda::check(cudaStreamCreateWithFlags(&stream, flags), "create a stream");
  return {stream, cudaStreamDestroy};
}

/// What `work` queues on `stream`, captured in the strictest mode.
inline std::shared_ptr<CUgraphExec_st> capture(cudaStream_t stream,
                                               const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  cuda::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "capture");
  work();
  cuda::check(cudaStreamEndCapture(stream, &graph), "capture");
  cudaGraphExec_t ready = nullptr;
  cuda::check(cudaGraphInstantiate(&ready, graph, 0), "build a graph");
  cudaGraphDestroy(graph);
  return {ready, cudaGraphExecDestroy};
}

}  // namespace tarn::testing
