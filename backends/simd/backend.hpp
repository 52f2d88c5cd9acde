#pragma once

#include "backends/simd/kernels.hpp"
#include "tarn/backend.hpp"

namespace tarn::simd {

/// The backend on some tail of `supported_targets()`, and perhaps without stencils, so that tests
/// can reach every kernel.
std::shared_ptr<Backend> open_with(Targets targets, bool with_stencils = true);

}  // namespace tarn::simd
