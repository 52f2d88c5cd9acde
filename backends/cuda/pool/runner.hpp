#pragma once

#include "backends/cuda/function.hpp"
#include "backends/cuda/pool/source.hpp"

namespace tarn::cuda::pool {

/// The variant for any image size, or the one with this size as constants.
Variant variant_of(const Task& task, const Gpu& gpu, bool fixed);

/// The launch of a variant for this task's batch size.
struct Launch {
  Launch(const Task& task, const Variant& variant, const Gpu& gpu);

  Grid grid;
  /// Without the pointers.
  Call call;
  int64_t scratch_bytes = 0;
};

/// Takes the buffers of Pool or PoolBackward, and for the gradient of Lp pooling dy, norms and x.
Kernel kernel_of(const Task& task, const Variant& variant, const Gpu& gpu);

}  // namespace tarn::cuda::pool
