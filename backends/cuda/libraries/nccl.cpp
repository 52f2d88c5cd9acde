#include "backends/cuda/libraries/nccl.hpp"

#include <fmt/format.h>

#include <cstring>

#include "backends/cuda/gpu.hpp"

// Last, because it overloads functions that gpu.hpp imports.
#include <nccl.h>

namespace tarn::cuda {

inline constexpr Library nccl{"nccl", NCCL_MAJOR};
TARN_IMPORT(nccl, ncclAllReduce);
TARN_IMPORT(nccl, ncclCommInitRank);
TARN_IMPORT(nccl, ncclGetErrorString);
TARN_IMPORT(nccl, ncclGetLastError);
TARN_IMPORT(nccl, ncclGetUniqueId);
TARN_IMPORT(runtime, cudaEventQuery);

namespace {

void check_nccl(ncclResult_t status, std::string_view action) {
  if (status == ncclSuccess) return;
  throw Error(fmt::format("NCCL failed to {}: {}. {}", action, ncclGetErrorString(status),
                          ncclGetLastError(nullptr)));
}

/// It never destroys its communicator, which would wait for ranks that may be gone.
class NcclLink final : public Link {
 public:
  NcclLink(int gpu, const Ranks& ranks) : gpu_(gpu) {
    const CurrentGpu current(gpu);
    // A rank without the library must say so while the others can still hear it.
    open_library(nccl);
    ncclUniqueId id{};
    if (ranks.is_first()) check_nccl(ncclGetUniqueId(&id), "start");
    const std::string bytes = ranks.from_first({id.internal, sizeof(id.internal)});
    std::memcpy(id.internal, bytes.data(), sizeof(id.internal));
    check_nccl(ncclCommInitRank(&communicator_, ranks.count(), id, ranks.rank()),
               "connect the ranks, each of which needs a GPU of its own");
  }

  void sum(void* values, int64_t count, DType dtype, Stream stream) override {
    const CurrentGpu current(gpu_);
    check_nccl(ncclAllReduce(values, values, count, dtype == DType::f64 ? ncclFloat64 : ncclFloat32,
                             ncclSum, communicator_, native(stream)),
               "add up over the ranks");
  }

  std::function<bool()> mark(Stream stream) override {
    const CurrentGpu current(gpu_);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    const std::shared_ptr<CUevent_st> owner(event, cudaEventDestroy);
    check(cudaEventRecord(event, native(stream)), "mark a stream");
    return [owner, gpu = gpu_] {
      const CurrentGpu asking(gpu);
      const DespiteCapture allowed;
      return cudaEventQuery(owner.get()) != cudaErrorNotReady;
    };
  }

 private:
  int gpu_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Link> nccl_link(int gpu, const Ranks& ranks) {
  return std::make_unique<NcclLink>(gpu, ranks);
}

}  // namespace tarn::cuda
