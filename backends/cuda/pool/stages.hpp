#pragma once

#include <vector>

#include "backends/cuda/gpu.hpp"
#include "backends/cuda/pool/task.hpp"

namespace tarn::cuda::pool {

/// The tasks that carry out an operator, each on the result of the one before. Mostly there is one.
/// Overlapping windows that are too large for a block are pooled an axis at a time.
std::vector<Task> stages_of(const Pool& op, const Gpu& gpu);
std::vector<Task> stages_of(const PoolBackward& op, const Gpu& gpu);

}  // namespace tarn::cuda::pool
