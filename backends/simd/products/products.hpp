#pragma once

#include "backends/simd/kernels.hpp"
#include "tarn/backend.hpp"

namespace tarn::simd {

/// Empty unless `op` is a frozen convolution or a matrix product.
std::optional<Prepared> product_kernel(const Op& op, const Kernels& kernels);

/// A loop of its own for a common activation, and otherwise the interpreter.
Prepared program_kernel(const Fused& op, const Kernels& kernels);

}  // namespace tarn::simd
