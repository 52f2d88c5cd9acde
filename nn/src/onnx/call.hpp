#pragma once

// A network runs a node at a time. Whatever follows from constants and shapes alone is known: it is
// worked out at once on the host, and so never reaches a trace. The rest goes through the functions
// of tensors as in any module.

#include "nn/src/onnx/network.hpp"

namespace tarn::nn::onnx {

/// A tensor, or a sequence of them.
struct Value {
  Tensor tensor{};
  bool is_known = false;
  std::shared_ptr<const std::vector<Value>> items{};
  const Parameter* parameter = nullptr;
};

using Values = std::vector<Value>;

/// A node's outputs. Plain tensors are known if all its inputs were.
struct Results {
  Results(Tensor tensor) : tensors{std::move(tensor)} {}
  Results(Tensors several) : tensors(std::move(several)) {}
  Results(Values given) : values(std::move(given)) {}

  Tensors tensors;
  Values values;
};

/// One run of a network.
struct Frame {
  /// By their numbers.
  Values values;
  Device device;
  bool is_traced = false;
  /// Whatever the file has in its own type is computed in the type of the call.
  DType own_type = DType::f32;
  DType compute_type = DType::f32;
  int64_t unrolled_nodes = 0;

  DType computed(DType declared) const { return declared == own_type ? compute_type : declared; }
  /// The value as data: a known one goes to the device, or into the trace.
  Tensor data(const Value& value) const;

  void run(const Node& node);
  Values run(const Graph& graph, const Values& inputs);
};

/// What an operator gets: a node, and the values of its inputs.
class Call {
 public:
  Call(const Node& called, Frame& within);

  const Node& node;
  Frame& frame;
  /// Whether all its inputs are known, so that it runs on the host in the file's own types.
  const bool is_known;

  bool has(std::size_t input) const;
  bool wants(std::size_t output) const;
  const Value& value(std::size_t input) const;
  const Shape& shape(std::size_t input) const;
  /// The type that the input has as data.
  DType dtype(std::size_t input) const;

  // Inputs as data.
  Tensor operator[](std::size_t input) const { return data(value(input)); }
  Tensor optional(std::size_t input) const { return has(input) ? (*this)[input] : Tensor(); }
  Tensors all() const;
  /// One known number is passed as such, which costs a kernel no operand.
  Operand operand(std::size_t input) const;
  /// Its one value, if it is known and has no other.
  std::optional<double> number(std::size_t input) const;
  Tensor data(const Value& value) const;
  /// A tensor that the operator made on the host.
  Tensor constant(const Tensor& tensor) const { return data({tensor, true}); }

  // Inputs that must be known.
  const Tensor& known(std::size_t input) const;
  Shape integers(std::size_t input) const;
  int64_t integer(std::size_t input) const;

  // Attributes, or their defaults.
  bool has(std::string_view name) const { return node.attributes.contains(name); }
  const Attribute& attribute(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  /// The position of its text among `choices`.
  std::size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// It must have `count` entries, if that is given.
  Shape list(std::string_view name, std::optional<std::size_t> count = {}) const;
  /// An attribute that a later opset made an input. Empty if there is neither.
  std::optional<Shape> list_or_input(std::string_view name, std::size_t input) const;
  /// The attribute "axis" of the first input, from 0.
  int axis() const { return shape(0).resolve_axis(integer("axis")); }

  /// In a recognised layer, the first of its nodes with one of these operators.
  Call part(std::initializer_list<std::string_view> operators) const;
  /// Runs those nodes one by one.
  Values spelled_out() const { return frame.run(node.graphs[0], {}); }
};

}  // namespace tarn::nn::onnx
