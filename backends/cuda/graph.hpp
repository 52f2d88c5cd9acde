#pragma once

// CUDA graphs: our own, and those that the caller captures.

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// On the current GPU. It never waits for the default stream.
std::shared_ptr<CUstream_st> independent_stream();

/// `work` as a graph on the current GPU, `index`. If another thread spoils the capture, as
/// cudaDeviceSynchronize does, it is `work` itself.
Work as_graph(int index, Work work);

/// A kernel may give way to a faster one by its third run outside a capture.
inline constexpr int settling_runs = 3;
/// Tells `as_graph` on this thread that it has met such a kernel, and should capture again later.
void mark_capture_as_provisional();

/// In order, but in a capture each waits only for those that it must.
void run_tasks(const std::vector<Backend::Task>& tasks, Stream stream);

/// Null unless `stream` is being captured.
cudaGraph_t capturing_graph(Stream stream);

/// If `stream` is being captured, keeps `block` for as long as that graph can run.
void lend_to_capture(const std::shared_ptr<void>& block, Stream stream);

}  // namespace tarn::cuda
