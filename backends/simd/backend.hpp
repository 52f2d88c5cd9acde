#pragma once

#include "backends/simd/kernels.hpp"
#include "tarn/backend.hpp"

namespace tarn::simd {

/// The backend on some tail of `supported_targets()`, so that tests can reach the narrower ones.
std::shared_ptr<Backend> open_with(Targets targets);

}  // namespace tarn::simd
