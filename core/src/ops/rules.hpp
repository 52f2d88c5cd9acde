#pragma once

// Each operator's family file defines its `rules`. The functions below apply those of any operator.

#include <span>

#include "core/src/autodiff/tape.hpp"
#include "tarn/autodiff.hpp"

namespace tarn {

/// The tensors that a plan takes. A Copy has none, because its views are not dense.
struct Signature {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
};

/// For summaries.
struct Cost {
  int64_t multiply_adds = 0;
  int64_t pooling_work = 0;
};

/// What is known of an operator's place in a graph once that is being lowered.
struct Surroundings {
  /// The one that its first input is in.
  MemoryFormat format;
  /// If its second input is saved winners of this graph, the format that they were made in.
  std::optional<MemoryFormat> winners_format;
  bool free_format;
  /// The one that backends have chosen lately, where they were free to.
  std::optional<MemoryFormat> usual_format;
};

/// The first three are required.
template <class Operator>
struct Rules {
  /// Throws InvalidArgument unless backends can rely on it.
  void (*check)(const Operator&);
  Signature (*signature)(const Operator&, const Kernel&);
  std::string (*words)(const Operator&);
  Cost (*cost)(const Operator&) = nullptr;
  /// Without this, it runs in the formats that it was traced with.
  void (*place)(Operator&, const Surroundings&) = nullptr;
  Pullback (*gradient)(const Operator&, const Tensors& inputs, const Tensors& outputs) = nullptr;
  /// The same from other operators, or nothing. Unless it was `declined`, the last resort could run
  /// it.
  TensorFunction (*decomposition)(const Operator&, bool declined) = nullptr;
};

void validate(const Op& op);
/// Whether `op` has nothing to write.
bool is_empty(const Op& op);
Signature signature(const Op& op, const Kernel& kernel);
Cost cost_of(const Op& op);
/// Null if it has none.
Leeway* leeway_of(Op& op);
Op placed(Op op, const Surroundings& around);
/// For an operator without a gradient, a pullback that throws.
Pullback pullback_of(const Op& op, const Tensors& inputs, const Tensors& outputs);
TensorFunction decomposition_of(const Op& op, bool declined);

// What several families need.

void require(bool holds, std::string_view rule);
void require_floating(const TensorType& type);
void check_axis(const Axis& axis);
std::string describe(std::span<const Axis> axes);
/// Saved winners or a packed weight.
inline TensorType opaque(int64_t bytes) { return {{bytes}, DType::u8}; }
inline TensorType packed_or(const TensorType& weight, const Kernel& kernel) {
  return kernel.pack ? opaque(kernel.packed_bytes) : weight;
}
/// The flat run of elements that strides reach.
TensorType reach_of(const Shape& shape, const Shape& strides, DType dtype);

}  // namespace tarn
