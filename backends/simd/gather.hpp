#pragma once

#include "tarn/backend.hpp"

namespace tarn::simd {

Kernel kernel_for(const Gather& op);
Kernel kernel_for(const ScatterAdd& op);
Kernel kernel_for(const Put& op);

}  // namespace tarn::simd
