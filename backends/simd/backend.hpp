#pragma once

#include "backends/simd/pool.hpp"

namespace tarn::simd {

/// The backend on some tail of `supported_targets()`, and perhaps without stencils, so that tests
/// can reach every kernel.
std::shared_ptr<Backend> open_with(Means means);

}  // namespace tarn::simd
