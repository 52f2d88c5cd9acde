#pragma once

// Writes small ONNX models. Each function gives the bytes of some fields of a message, so they can
// be joined with +.

#include <protozero/pbf_writer.hpp>
#include <tarn/tensor.hpp>

namespace tarn::testing::onnx {

using Names = std::vector<std::string>;

inline std::string field(int number, std::string_view bytes) {
  std::string out;
  protozero::pbf_writer(out).add_bytes(number, bytes.data(), bytes.size());
  return out;
}

inline std::string number_field(int number, int64_t value) {
  std::string out;
  protozero::pbf_writer(out).add_int64(number, value);
  return out;
}

inline std::string fields(int number, const Names& texts) {
  std::string out;
  for (const std::string& text : texts) out += field(number, text);
  return out;
}

inline int64_t type_number(DType dtype) {
  return std::array{1, 11, 10, 16, 6, 7, 2, 3, 9}.at(static_cast<std::size_t>(dtype));
}

/// Of a TensorProto.
inline std::string header(const std::string& name, const TensorType& type) {
  std::string out = field(8, name) + number_field(2, type_number(type.dtype));
  for (const int64_t length : type.shape) out += number_field(1, length);
  return out;
}

inline std::string raw(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw_data()),
          static_cast<std::size_t>(tensor.type().bytes())};
}

// Of a node.

inline std::string attribute(const std::string& name, int type, const std::string& value) {
  return field(5, field(1, name) + number_field(20, type) + value);
}
inline std::string integer(const std::string& name, int64_t value) {
  return attribute(name, 2, number_field(3, value));
}
inline std::string text(const std::string& name, const std::string& value) {
  return attribute(name, 3, field(4, value));
}
inline std::string integers(const std::string& name, const Shape& values) {
  std::string out;
  for (const int64_t value : values) out += number_field(8, value);
  return attribute(name, 7, out);
}
inline std::string subgraph(const std::string& name, const std::string& graph) {
  return attribute(name, 5, field(6, graph));
}
inline std::string named(const std::string& name) { return field(3, name); }

// Of a graph.

/// With a `number` of 7, it is a function's.
inline std::string node(const std::string& op, const Names& inputs, const Names& outputs,
                        const std::string& more = "", int number = 1) {
  return field(number, fields(1, inputs) + fields(2, outputs) + field(4, op) + more);
}

inline std::string stored(const std::string& name, const Tensor& values) {
  return field(5, header(name, values.type()) + field(9, raw(values)));
}
inline std::string list(const std::string& name, const Shape& values) {
  return stored(name, Tensor::from<int64_t>({values.rank()}, values));
}
inline std::string scalar(const std::string& name, double value, DType dtype = DType::f32) {
  return stored(name, Tensor::full({{}, dtype}, value));
}

inline std::string external(const std::string& name, const Shape& shape,
                            const std::string& location, const std::string& offset = "0") {
  return field(5, header(name, {shape}) + number_field(14, 1) +
                      field(13, field(1, "location") + field(2, location)) +
                      field(13, field(1, "offset") + field(2, offset)));
}

/// An axis of -1 is called "batch".
inline std::string input(const std::string& name, DType dtype = DType::f32,
                         const std::optional<Shape>& shape = {}) {
  std::string axes;
  for (const int64_t length : shape.value_or(Shape()))
    axes += field(1, length < 0 ? field(2, "batch") : number_field(1, length));
  const std::string type = number_field(1, type_number(dtype)) + (shape ? field(2, axes) : "");
  return field(11, field(1, name) + field(2, field(1, type)));
}
inline std::string output(const std::string& name) { return field(12, field(1, name)); }

// Of a model.

inline std::string model(const std::string& graph, int64_t opset = 20) {
  return number_field(1, 10) + field(7, graph) + field(8, number_field(2, opset));
}

inline std::string function(const std::string& name, const Names& inputs, const Names& outputs,
                            const std::string& nodes) {
  return field(25, field(1, name) + fields(4, inputs) + fields(5, outputs) + nodes);
}

}  // namespace tarn::testing::onnx
