#include "core/src/graph/trace.hpp"

#include "core/src/graph/apply.hpp"
#include "core/src/internals.hpp"

namespace tarn {
namespace {

constinit thread_local Trace* innermost = nullptr;
constinit std::atomic<std::uint64_t> traces = 0;

/// Memory that is not a parameter's may be changed or freed before the trace ends.
Tensor snapshot(const Tensor& tensor) {
  const Untaped own_business;
  return Internals::restrided(
      unstretched(tensor).clone(),
      stretched(Strided::dense(unstretched(tensor).type()), tensor.shape()));
}

}  // namespace

Trace::Trace(const Device& on, bool keeps_values)
    : device(on),
      with_values(keeps_values),
      number_(++traces),
      outer_(std::exchange(innermost, this)) {}

Trace::~Trace() { innermost = outer_; }

Trace* Trace::active() { return innermost; }

Tensor Trace::traced(ValueId id) const {
  return Internals::marked(Tensor::placeholder(graph.types[id], device),
                           {.trace = number_, .value = id});
}

Tensor Trace::input(const TensorType& type) {
  return traced(graph.inputs.emplace_back(graph.add_value(type)));
}

Tensor Trace::constant(const Tensor& values, DType dtype) {
  return record(Constant{values}, {}, {{values.shape(), dtype, values.memory_format()}})[0];
}

Tensors Trace::record(Node::Action action, const Tensors& inputs,
                      const std::vector<TensorType>& results) {
  Node node{std::move(action), {}, {}, AtPlace::current()};
  for (const Tensor& input : inputs) node.inputs.push_back(value_of(input));
  Tensors outputs;
  for (const TensorType& type : results)
    outputs.push_back(traced(node.outputs.emplace_back(graph.add_value(type))));
  graph.nodes.push_back(std::move(node));
  return outputs;
}

ValueId Trace::value_of(const Tensor& tensor) {
  const Internals::Marks& marks = Internals::marks(tensor);
  if (marks.trace == number_) return marks.value;
  if (marks.trace != 0)
    throw InvalidArgument("a traced tensor was kept after the call that it was made in");
  if (with_values && tensor.is_placeholder()) tensor.raw_data();
  return value_of(constant(with_values ? snapshot(tensor) : tensor, tensor.dtype()));
}

Graph Trace::finish(const Tensors& outputs) {
  for (const Tensor& output : outputs) {
    // A value of its own, since one value may be several outputs, each in its own format.
    const ValueId id =
        value_of(record(View(Reshape{output.shape()}), {output}, {output.type()})[0]);
    graph.outputs.push_back(id);
  }
  return std::move(graph);
}

}  // namespace tarn
