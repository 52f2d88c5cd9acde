#pragma once

// What a function of tensors does, as data. It says nothing of where values lie in memory: an
// operator's strides and formats are filled in when the graph is lowered.

#include "core/src/place.hpp"
#include "core/src/strided.hpp"
#include "tarn/autodiff.hpp"

namespace tarn {

class Link;

using ValueId = std::size_t;

/// It may be more exact than its value's type, and on any device.
struct Constant {
  Tensor values;
};

/// Puts each input into a slice of the result, and any `filler` everywhere else.
struct Assemble {
  std::vector<std::vector<Slice>> parts;
  std::optional<double> filler{};
};

/// Code that cannot be traced, and is called with dense tensors when the graph runs.
struct Callback {
  std::string name;
  TensorFunction function;
};

/// Adds each of its inputs up over all ranks, in one message. They have one type, f32 or f64. It
/// runs even if nothing reads its results, because the other ranks wait for it.
struct Collective {
  Link* link;
  /// Tells it from the graph's others, and is the same on every rank.
  int64_t number;
  /// Whether this rank adds nothing, so that its inputs only say where it belongs in the graph.
  bool gives_zeros = false;
};

struct Node {
  using Action = std::variant<Constant, View, Assemble, Callback, Collective, Op>;

  Action action;
  /// If an operator reads its output's old values, those are one more input.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  PlaceRef place{};

  /// Null unless it runs an operator of that type.
  template <class T>
  T* op() {
    return std::get_if<T>(std::get_if<Op>(&action));
  }
  template <class T>
  const T* op() const {
    return std::get_if<T>(std::get_if<Op>(&action));
  }
};

/// Says that `y` is batch norm of `x` with stored statistics, which a convolution may take in.
struct NormNote {
  ValueId x, y, mean, variance;
  std::optional<ValueId> gain, shift;
  double eps;
};

/// The call fails unless two integers, the least and the greatest of some indices, lie in a range.
struct IndexCheck {
  ValueId extremes;
  int64_t least, most;
  PlaceRef place;
};

struct Graph {
  /// Of each value. The format matters only for inputs and outputs.
  std::vector<TensorType> types;
  /// Each after those whose values it reads.
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The inputs, by position, that the first outputs overwrite.
  std::vector<std::size_t> updated;
  std::vector<NormNote> norms;
  std::vector<IndexCheck> checks;

  ValueId add_value(TensorType type);
  /// For each value, how often nodes, outputs and checks read it.
  std::vector<int> count_readers() const;
  /// For each value, the node that makes it; null for an input.
  std::vector<Node*> makers();
  void remove_dead_nodes();
};

}  // namespace tarn
