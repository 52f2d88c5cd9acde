#pragma once

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// The most that one instruction loads or stores.
inline constexpr int64_t widest_access = 16;

/// Whether vectors of so many bytes, a power of two, can be loaded from `pointer` on.
inline bool is_aligned(const void* pointer, int64_t vector_bytes = widest_access) {
  return reinterpret_cast<std::uintptr_t>(pointer) % std::min(vector_bytes, widest_access) == 0;
}

/// For a kernel of `op` that needs its tensors aligned to 16 bytes: any that is not goes through a
/// copy. A fault would leave the GPU unusable.
Kernel with_aligned_tensors(const Gpu& gpu, const Op& op, Kernel kernel);

}  // namespace tarn::cuda
