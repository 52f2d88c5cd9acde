#pragma once

// Tells a kernel its blocks, in the terms of geometry.cuh.

#include <string>

#include "backends/cuda/pool/blocks.hpp"

namespace tarn::cuda::pool {

Geometry geometry_of(const Task& task, const Design& design, const Blocks& blocks);

// A kernel's Index has 64 bits if it is `wide`, and otherwise 32.

/// The initialiser of a constant.
std::string as_source(const Geometry& geometry, bool wide);
/// The memory of a kernel's argument.
std::vector<std::int32_t> as_argument(const Geometry& geometry, bool wide);

}  // namespace tarn::cuda::pool
