#pragma once

// Some operators read their operands through strides, so they are laid out by what is in memory.

#include "core/src/graph/emitter.hpp"

namespace tarn {

struct LaidOut {
  /// The operator with its layouts filled in.
  OpForOutputs op_for;
  std::vector<Stored> inputs;
  /// Of each output, which is not allocated yet.
  std::vector<Strided> outputs;
  bool outputs_may_move = true;
  /// A constant weight is left for the plan to pack. It goes second among the inputs.
  HeldRef weight{};
};

/// Empty for an operator that takes dense tensors.
std::optional<LaidOut> lay_out(const Op& op, const std::vector<HeldRef>& inputs,
                               const std::vector<TensorType>& results, Emitter& emitter);

}  // namespace tarn
