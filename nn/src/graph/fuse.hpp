#pragma once

#include "nn/src/graph/trace.hpp"

namespace tarn::nn {

/// Folds batch norm into the convolution before it, and moves residual adds and activations into
/// the operator that feeds them. A fused operator takes the last node's place; a convolution that
/// accumulates has the addend as a fourth input.
void fuse(Graph& graph, NodeId output, bool with_weights);

/// How many times each node is read on the way to `output`, which counts as read once.
std::vector<int> count_readers(const Graph& graph, NodeId output);

}  // namespace tarn::nn
