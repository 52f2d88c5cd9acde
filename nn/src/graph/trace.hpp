#pragma once

// Running a model on a placeholder records what it would do. Summaries and `compile` read that.

#include <exception>

#include "tarn/nn/summary.hpp"

namespace tarn::nn {

using NodeId = std::size_t;

struct Node {
  struct Input {};
  /// A tensor that does not depend on the input, such as a weight.
  struct Constant {
    /// Gives its values. Folded weights are worked out on demand, so that few exist at a time.
    std::function<Tensor()> load;
  };
  struct Reshape {};
  struct Join {
    int axis;
  };
  /// A module that gives its own output shape.
  struct Opaque {
    /// Empty unless it is held in an AnyModule.
    std::optional<AnyModule> copy;
  };
  using Action = std::variant<Input, Constant, Op, Reshape, Join, Opaque>;

  Action action;
  std::vector<NodeId> inputs;
  /// A placeholder of the result, or the constant itself.
  Tensor value;
  /// The call in which it was made.
  std::size_t call;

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

/// One `forward` of a module. It holds no pointer to it, because that may have been a temporary.
struct Call {
  /// Without the figures that follow from shapes.
  Summary::Row row;
  /// For messages.
  std::string place;
  /// Empty if it threw.
  std::optional<NodeId> output{};
};

struct Graph {
  /// The input first, then each node after those that it reads.
  std::vector<Node> nodes;
  /// Each call before those that it makes.
  std::vector<Call> calls;
  /// Set if the model threw InvalidArgument, with the call that did.
  std::exception_ptr error;
  std::size_t failed_call = 0;
};

/// Only `with_values` may the graph's constants be loaded.
Graph trace(const Module& model, const TensorType& input, bool with_values = false);

/// A placeholder of `type`. During a trace it also becomes a node.
Tensor record(Node::Action action, std::span<const Tensor> inputs, const TensorType& type);

/// The type of a result of `operands`: the first one's, but the input's in a trace that they are
/// part of. Compiling converts constants to that.
DType result_dtype(std::span<const Tensor> operands);

/// `layer1.0.conv1 (Conv2d)`, for messages.
std::string place_of(const Module& module, const std::string& path);

/// Marks a module as running on this thread, so that errors and traces can name it.
class Running {
 public:
  explicit Running(const Module& module);
  ~Running();
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;

  /// Whether a module is running on this thread.
  static bool is_any();
  /// Whether the one that is, or one that called it, is a plain member of its caller.
  static bool is_unregistered();

  Tensor returns(Tensor output) const;
  void fails(Error& error) const;

 private:
  std::string path() const;

  const Module& module_;
  const Running* caller_;
  const Module& outermost_;
  bool is_unregistered_;
  std::size_t outer_call_ = 0;
};

}  // namespace tarn::nn
