#pragma once

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// For a kernel of `op` that needs its tensors aligned to 16 bytes: any that is not goes through a
/// copy. A fault would leave the GPU unusable.
Kernel with_aligned_tensors(const Gpu& gpu, const Op& op, Kernel kernel);

}  // namespace tarn::cuda
