#pragma once

#include <vector>

#include "tarn/pooling.hpp"

namespace tarn::onednn {

/// The depth, height and width of one oneDNN call.
using PoolPass = std::array<Axis, 3>;

/// Calls whose chain covers the windows of `pooling`. oneDNN keeps one f32 running sum for a
/// window, which drifts, so a large average goes one axis at a time and a long axis in stages.
std::vector<PoolPass> passes_for(const Pooling& pooling);

/// For each output cell, what turns oneDNN's average over whole kernels into ours. Empty if all
/// are 1.
std::vector<float> divisor_corrections(const Pooling& pooling, const std::vector<PoolPass>& passes);

}  // namespace tarn::onednn
