#pragma once

// From a graph to code. The passes come in the order in which they run.

#include <map>

#include "core/src/graph/program.hpp"

namespace tarn {

class SharedConstants;

/// The names of tuned kernels, by the words for their operators.
using Choices = std::map<std::string, std::string>;

struct BuildOptions {
  /// Lets backends choose formats and time their kernels, which pays for a whole model.
  bool tune = false;
  bool allow_tf32 = false;
  bool deterministic = true;
  /// Without the constants' values, the code cannot run.
  bool with_values = true;
  /// Lets programs for other input sizes use the same packed weights.
  SharedConstants* shared = nullptr;
  /// Those that it holds are asked for again, and new ones are added.
  Choices* choices = nullptr;
  /// Builds it to be recorded and replayed, which only pays on a GPU.
  bool replays = false;
};

/// Moves each Collective up to where its inputs are made.
void schedule_collectives(Graph& graph);
/// Takes batch norm into the convolution before it, where that is about as accurate.
void fold_norms(Graph& graph);
/// Works out whatever does not depend on an input.
void fold_constants(Graph& graph, bool with_values);
/// Has a concatenation that adds one part to those of an earlier one take that one instead.
void nest_concatenations(Graph& graph);
/// Moves a residual add and an activation into the convolution before them.
void absorb_epilogues(Graph& graph);
/// Moves reductions up to others of their kind, with which they can share their inputs.
void gather_reductions(Graph& graph);
/// Repeats cheap arithmetic for a late reader, where that saves a pass over memory.
void recompute(Graph& graph);
/// Groups neighbouring arithmetic into Fused programs.
void fuse(Graph& graph);

/// False for a node that runs a kernel of its own, across which nothing is fused. The nodes between
/// two of those are a period.
bool may_be_fused(const Node& node);

/// Runs those passes, and chooses layouts and kernels. Each input has the strides given.
Code build(Graph graph, const std::vector<Shape>& input_strides, const Device& device,
           const BuildOptions& options);

/// A constant's values in its own type, on the host.
Tensor values_of(const Constant& constant, DType dtype);

}  // namespace tarn
