#include "backends/cuda/libraries/nccl.hpp"
#include "tarn/error.hpp"

namespace tarn::cuda {

std::unique_ptr<Link> nccl_link(int /*gpu*/, const Ranks& /*ranks*/) {
  throw Unsupported("ranks on GPUs need NCCL, and Tarn was built without it");
}

}  // namespace tarn::cuda
