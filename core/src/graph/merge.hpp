#pragma once

#include <span>

#include "core/src/graph/graph.hpp"

namespace tarn {

/// One node that does the work of several Fused ones, over `domain`, and stores `results`. A sum
/// over other axes than `reduced` becomes a sum across.
Node merged(std::span<const Node* const> nodes, const Shape& domain, std::uint64_t reduced,
            const std::vector<ValueId>& results, const Graph& graph);

}  // namespace tarn
