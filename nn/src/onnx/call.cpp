#include "nn/src/onnx/call.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/text.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

const Tensor& tensor_of(const Value& value) {
  if (!value.tensor.defined()) throw InvalidArgument("it needs a tensor, but got a sequence");
  return value.tensor;
}

bool has_known_inputs(const Node& node, const Frame& frame) {
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != absent && node.op->role(i) != 't' &&
        !frame.values[node.inputs[i]].is_known)
      return false;
  }
  return true;
}

/// A mask of -1e9 or less would be -inf in 16 bits, and a row that is all masked would give NaN.
Tensor with_finite_masks(const Tensor& values, DType dtype) {
  if (values.dtype() == dtype || size_of(dtype) != 2) return values;
  const Tensor own = unstretched(values);
  const double lowest = dtype == DType::f16 ? -65504 : -0x1.fep127;
  return where((own <= -1e9) & (own > -HUGE_VAL), maximum(own, lowest), own)
      .broadcast_to(values.shape());
}

template <class T>
const T& of_type(const Attribute& attribute, std::string_view name, std::string_view type) {
  if (const T* value = std::get_if<T>(&attribute)) return *value;
  throw InvalidArgument(fmt::format("it needs {} as the attribute {}", type, in_quotes(name)));
}

}  // namespace

Tensor Frame::data(const Value& value) const {
  if (!value.is_known) return tensor_of(value);
  const DType dtype = computed(tensor_of(value).dtype());
  const Tensor tensor = with_finite_masks(value.tensor, dtype);
  return is_traced ? Trace::active()->constant(tensor, dtype) : tensor.to(dtype).to(device);
}

void Frame::run(const Node& node) {
  const Call call(node, *this);
  Results results = node.op->run(call);
  for (Tensor& tensor : results.tensors)
    results.values.push_back({std::move(tensor), call.is_known});
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == absent) continue;
    if (i >= results.values.size())
      throw Unsupported(fmt::format("here {} has no output {}", node.op->name, i + 1));
    values[node.outputs[i]] = std::move(results.values[i]);
  }
}

Values Frame::run(const Graph& graph, const Values& inputs) {
  if (inputs.size() != graph.inputs.size())
    throw InvalidArgument(fmt::format("a graph in it takes {} inputs, but gets {}",
                                      graph.inputs.size(), inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];
  for (const Node& node : graph.nodes) run(node);
  Values outputs;
  for (const Id id : graph.outputs) outputs.push_back(values[id]);
  return outputs;
}

Call::Call(const Node& called, Frame& within)
    : node(called), frame(within), is_known(has_known_inputs(node, frame)) {}

bool Call::has(std::size_t input) const {
  return input < node.inputs.size() && node.inputs[input] != absent;
}

bool Call::wants(std::size_t output) const {
  return output < node.outputs.size() && node.outputs[output] != absent;
}

const Value& Call::value(std::size_t input) const {
  if (!has(input)) throw InvalidArgument(fmt::format("its input {} is missing", input + 1));
  return frame.values[node.inputs[input]];
}

const Shape& Call::shape(std::size_t input) const { return tensor_of(value(input)).shape(); }

DType Call::dtype(std::size_t input) const {
  const DType own = tensor_of(value(input)).dtype();
  return value(input).is_known && !is_known ? frame.computed(own) : own;
}

Tensor Call::data(const Value& value) const {
  return is_known ? tensor_of(value) : frame.data(value);
}

Tensors Call::all() const {
  Tensors tensors{(*this)[0]};
  while (tensors.size() < node.inputs.size()) tensors.push_back((*this)[tensors.size()]);
  return tensors;
}

std::optional<double> Call::number(std::size_t input) const {
  if (!value(input).is_known || shape(input).elements() != 1) return std::nullopt;
  return known(input).to_vector<double>()[0];
}

Operand Call::operand(std::size_t input) const {
  // Some other input must give the result its type and its axes.
  bool has_partner = false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    has_partner |= has(i) && !value(i).is_known && dtype(i) == dtype(input) &&
                   shape(i).rank() >= shape(input).rank();
  }
  if (!has_partner || !number(input) || dtype(input) == DType::boolean) return (*this)[input];
  if (!is_floating(dtype(input))) return integer(input);
  return with_finite_masks(known(input), dtype(input)).to_vector<double>()[0];
}

const Tensor& Call::known(std::size_t input) const {
  if (!value(input).is_known)
    throw Unsupported(fmt::format(
        "the values of its input {} decide a shape, and depend on an input of the model. Such a "
        "model only runs by itself, eagerly or compiled; it is not summarised or trained",
        input + 1));
  return tensor_of(value(input));
}

Shape Call::integers(std::size_t input) const {
  const std::vector<int64_t> values = known(input).to_vector<int64_t>();
  return {values.begin(), values.end()};
}

int64_t Call::integer(std::size_t input) const {
  if (shape(input).elements() != 1)
    throw InvalidArgument(fmt::format("its input {} must be one number", input + 1));
  return integers(input)[0];
}

const Attribute& Call::attribute(std::string_view name) const {
  const auto given = node.attributes.find(name);
  return given != node.attributes.end() ? given->second : *node.op->default_of(name);
}

int64_t Call::integer(std::string_view name) const {
  return of_type<int64_t>(attribute(name), name, "an integer");
}

double Call::real(std::string_view name) const {
  return of_type<double>(attribute(name), name, "a floating-point number");
}

const std::string& Call::text(std::string_view name) const {
  return of_type<std::string>(attribute(name), name, "text");
}

std::size_t Call::choice(std::string_view name,
                         std::initializer_list<std::string_view> choices) const {
  const auto* found = std::ranges::find(choices, text(name));
  if (found == choices.end())
    throw Unsupported(fmt::format("its {} is {}, but Tarn only has {}", name, in_quotes(text(name)),
                                  fmt::join(choices, ", ")));
  return found - choices.begin();
}

Shape Call::list(std::string_view name, std::optional<std::size_t> count) const {
  if (!has(name) && count && std::holds_alternative<int64_t>(attribute(name)))
    return Shape(*count, integer(name));  // NOLINT(modernize-return-braced-init-list)
  const auto& values = of_type<Shape>(attribute(name), name, "a list of integers");
  if (values.size() != count.value_or(values.size()))
    throw InvalidArgument(
        fmt::format("its {} are {}, but there must be {}", name, to_string(values), *count));
  return values;
}

std::optional<Shape> Call::list_or_input(std::string_view name, std::size_t input) const {
  if (has(name)) return list(name);
  return has(input) ? std::optional(integers(input)) : std::nullopt;
}

Call Call::part(std::initializer_list<std::string_view> operators) const {
  const auto is_wanted = [&](const Node& inner) {
    return std::ranges::count(operators, inner.op->name) > 0;
  };
  return {*std::ranges::find_if(node.graphs[0].nodes, is_wanted), frame};
}

}  // namespace tarn::nn::onnx
