#pragma once

#include "core/src/autodiff/tape.hpp"
#include "core/src/graph/graph.hpp"

namespace tarn {

/// While one exists, what this thread does to its tensors becomes a graph.
class Trace {
 public:
  /// Its tensors claim to be on `device`. Only `with_values` may the graph's constants be read.
  Trace(const Device& on, bool keeps_values);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// This thread's innermost one, or null.
  static Trace* active();

  Tensor input(const TensorType& type);
  /// `values`, which must not change until the graph is built, as a traced tensor of that type.
  Tensor constant(const Tensor& values, DType dtype);
  Tensors record(Node::Action action, const Tensors& inputs,
                 const std::vector<TensorType>& results);
  /// A tensor that is not traced becomes a constant.
  ValueId value_of(const Tensor& tensor);
  Tensor traced(ValueId id) const;
  Graph finish(const Tensors& outputs);

  const Device device;
  const bool with_values;
  Graph graph;

 private:
  std::uint64_t number_;
  Trace* outer_;
  /// What is traced is not part of a gradient that was being recorded outside.
  Untaped untaped_;
};

}  // namespace tarn
