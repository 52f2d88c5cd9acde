#include "cli/input_types.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <tarn/math.hpp>

#include "nn/src/compile/traced_model.hpp"
#include "nn/src/modules/bindings.hpp"

namespace tarn::cli {
namespace {

constexpr std::size_t most_choices = 8;

/// Whether the model, if it gets floating-point inputs, casts that one to integers itself.
bool casts_to_integers(const Graph& graph, std::size_t input) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const Fused* op = node.op<Fused>();
    return op != nullptr && node.inputs == std::vector{graph.inputs[input]} &&
           op->program[1].code == Opcode::cast && !is_floating(op->program[1].type);
  });
}

/// The type that a model computes in by its own account, if it declares its inputs.
std::optional<DType> declared_type(const nn::Module& model) {
  const std::vector<nn::DeclaredInput> declared = model.declared_inputs();
  if (declared.empty()) return std::nullopt;
  for (const nn::DeclaredInput& input : declared) {
    if (is_floating(input.dtype) && !input.is_read) return input.dtype;
  }
  return nn::type_of_weights(model);
}

/// False for an input that the model declares in a type of its own.
bool follows_dtype(const nn::Module& model, std::size_t input) {
  const std::vector<nn::DeclaredInput> declared = model.declared_inputs();
  return input >= declared.size() ||
         (!declared[input].is_read && declared[input].dtype == declared_type(model));
}

/// What is not in the model's usual type keeps the one that it is declared in. Floating-point
/// values are made integers only on request, and otherwise the model refuses them.
std::vector<TensorType> as_declared(const nn::Module& model, std::vector<TensorType> types,
                                    DType dtype) {
  const std::vector<nn::DeclaredInput> declared = model.declared_inputs();
  for (std::size_t i = 0; i < std::min(types.size(), declared.size()); ++i) {
    if (is_floating(declared[i].dtype) || !is_floating(types[i].dtype) ||
        declared[i].dtype == dtype)
      types[i].dtype = follows_dtype(model, i) ? dtype : declared[i].dtype;
  }
  return types;
}

}  // namespace

Precision precision_for(const nn::Module& model, const std::vector<TensorType>& stored,
                        std::optional<DType> chosen) {
  if (chosen && !is_floating(*chosen)) return {*chosen, *chosen};
  std::optional<DType> widest;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    if (is_floating(stored[i].dtype) && follows_dtype(model, i))
      widest = promote(widest.value_or(stored[i].dtype), stored[i].dtype);
  }
  const std::optional<DType> declared = declared_type(model);
  const DType of_inputs = widest.value_or(declared.value_or(DType::f32));
  const DType usual = declared.value_or(model.parameters().empty() ? of_inputs : DType::f32);
  return {chosen.value_or(usual), promote(of_inputs, chosen.value_or(usual))};
}

std::vector<TensorType> input_types(const nn::Module& model, const std::vector<TensorType>& stored,
                                    DType dtype) {
  if (!model.declared_inputs().empty()) return as_declared(model, stored, dtype);
  std::vector<TensorType> converted = stored;
  std::vector<std::size_t> choices;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    converted[i].dtype = dtype;
    // Beside bytes, a model may need real numbers, such as fractional pooling's samples.
    if (!is_floating(stored[i].dtype) || (!is_floating(dtype) && i > 0)) choices.push_back(i);
  }
  if (choices.empty()) return converted;
  const nn::TracedModel on_floats(model, converted, Device(), false);
  // A lone bool tensor is a picture, but beside others it is a mask.
  const auto is_likely_kept = [&](std::size_t i) {
    return casts_to_integers(on_floats.graph, i) ||
           (stored[i].dtype == DType::boolean && stored.size() > 1);
  };
  // Each bit of `surprises` goes against the likely choice for one input that has a choice.
  const auto chosen = [&](unsigned surprises) {
    std::vector<TensorType> types = converted;
    for (const std::size_t i : choices) {
      if (is_likely_kept(i) != (std::exchange(surprises, surprises >> 1) % 2 != 0))
        types[i] = stored[i];
    }
    return types;
  };
  std::vector<unsigned> order(std::size_t{1} << std::min(choices.size(), most_choices));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [](unsigned surprises) { return std::pair(std::popcount(surprises), surprises); });
  // If none fits, the one that gets furthest has the error that the user needs to see.
  std::pair<std::size_t, unsigned> furthest;
  for (const unsigned surprises : order) {
    const nn::TracedModel traced(model, chosen(surprises), Device(), false);
    if (!traced.error) return chosen(surprises);
    if (traced.calls.size() > furthest.first) furthest = {traced.calls.size(), surprises};
  }
  return chosen(furthest.second);
}

std::vector<TensorType> types_for_shapes(const nn::Module& model, const std::vector<Shape>& shapes,
                                         std::optional<DType> chosen, MemoryFormat format) {
  // Shapes alone do not say which inputs are integers, so they all may be.
  std::vector<TensorType> stored;
  stored.reserve(shapes.size());
  for (const Shape& shape : shapes) stored.push_back({shape, DType::i64, format});
  return input_types(model, stored, precision_for(model, stored, chosen).working);
}

Tensor converted_input(const Tensor& stored, DType dtype) {
  Tensor converted = stored.to(dtype);
  const bool has_bytes = dtype == DType::u8 || dtype == DType::i8;
  if (!has_bytes || stored.dtype() == dtype || stored.shape().elements() == 0) return converted;
  const Tensor lost = converted != stored;
  if (!lost.max().to_vector<bool>()[0]) return converted;
  const int64_t first = lost.argmax().to_vector<int64_t>()[0];
  throw InvalidArgument(
      fmt::format("the input has the value {}, but {} holds only whole numbers from {}",
                  stored.reshape({-1}).slice(0, first, first + 1).to_vector<double>()[0],
                  to_string(dtype), dtype == DType::u8 ? "0 to 255" : "-128 to 127"));
}

std::vector<Shape> usual_shapes(const nn::ModelFile& file) {
  std::vector<Shape> shapes = file.more_input_shapes;
  if (file.input_shape) shapes.insert(shapes.begin(), *file.input_shape);
  if (!shapes.empty()) return shapes;
  for (const nn::DeclaredInput& input : file.model->declared_inputs()) {
    if (input.shape) std::ranges::replace(shapes.emplace_back(*input.shape), -1, 1);
  }
  return shapes;
}

}  // namespace tarn::cli
