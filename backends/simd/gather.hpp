#pragma once

#include "tarn/backend.hpp"

namespace tarn::simd {

Kernel kernel_for(const Gather& op);
Kernel kernel_for(const ScatterAdd& op);

}  // namespace tarn::simd
