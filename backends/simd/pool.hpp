#pragma once

#include "backends/simd/kernels.hpp"
#include "tarn/backend.hpp"

namespace tarn::simd {

/// What pooling kernels are made of.
struct Means {
  /// Of the family for f32.
  Targets targets;
  bool has_stencils = true;
  /// Takes over Lp pooling whose powers leave the range of f64. Without it, there is none.
  std::shared_ptr<Backend> for_extreme_powers{};
};

Prepared pool_kernel(const Pool& op, const Means& means);
Prepared pool_kernel(const PoolBackward& op, const Means& means);

}  // namespace tarn::simd
