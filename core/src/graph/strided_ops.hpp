#pragma once

// Fused and Matmul read their operands through strides, so they are laid out by what is in memory.

#include "core/src/graph/emitter.hpp"

namespace tarn {

/// An operator with its layouts filled in.
struct LaidOut {
  Op op;
  std::vector<Stored> inputs;
  /// Of each output, which is not allocated yet.
  std::vector<Strided> outputs;
};

LaidOut lay_out(Fused op, const std::vector<HeldRef>& inputs,
                const std::vector<TensorType>& results, Emitter& emitter);
/// A constant second input is left out, and becomes its transpose, ready to be packed.
LaidOut lay_out(Matmul op, std::vector<HeldRef>& inputs, const TensorType& result,
                Emitter& emitter);

}  // namespace tarn
