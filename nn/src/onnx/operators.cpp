#include "nn/src/onnx/operators.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/src/autodiff/tape.hpp"
#include "core/src/graph/apply.hpp"
#include "tarn/nn/onnx.hpp"

namespace tarn::nn {
namespace onnx {
namespace {

struct Family {
  std::string_view title;
  Operators operators;
};

const std::vector<Family>& families() {
  static const std::vector<Family> all{{"Arithmetic and logic", arithmetic_operators()},
                                       {"Activations", activation_operators()},
                                       {"Shapes and constants", shape_operators()},
                                       {"Indexing", indexing_operators()},
                                       {"Reductions", reduction_operators()},
                                       {"Matrix products", product_operators()},
                                       {"Attention", attention_operators()},
                                       {"Convolution and pooling", window_operators()},
                                       {"Resampling", resampling_operators()},
                                       {"Norms", norm_operators()},
                                       {"Control and sequences", control_operators()}};
  return all;
}

}  // namespace

char Operator::role(std::size_t input) const {
  if (inputs.ends_with('*')) return inputs[std::min(input, inputs.size() - 2)];
  return input < inputs.size() ? inputs[input] : '\0';
}

const Attribute* Operator::default_of(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Default::name);
  return found != attributes.end() ? &found->value : nullptr;
}

const Operator* find_operator(std::string_view name) {
  for (const Family& family : families()) {
    const auto found = std::ranges::find(family.operators, name, &Operator::name);
    if (found != family.operators.end()) return &*found;
  }
  return nullptr;
}

Tensor counting(int64_t length, int inner) {
  Shape shape(inner + 1, 1);
  shape[0] = length;
  Tensor numbers({shape, DType::i64}, Device());
  std::iota(numbers.data<int64_t>(), numbers.data<int64_t>() + length, 0);
  return numbers;
}

Shape part_of(const Shape& shape, int64_t begin, int64_t end) {
  if (begin < 0 || end < begin || end > shape.rank())
    throw InvalidArgument(fmt::format("{} has too few axes", to_string(shape)));
  return {shape.begin() + begin, shape.begin() + end};
}

Shape joined_shapes(std::initializer_list<Shape> shapes) {
  Shape all;
  for (const Shape& shape : shapes) all.insert(all.end(), shape.begin(), shape.end());
  return all;
}

Tensor in_floats(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  return is_floating(x.dtype()) ? function(x) : function(x.to(DType::f64)).to(x.dtype());
}

Tensor on_host(const std::string& name, const Tensors& inputs, const TensorType& result,
               const std::function<Tensor(const Tensors&)>& function) {
  const Callback callback{name + " on the host", [function](const Tensors& given) {
                            return Tensors{function(given).to(given[0].device())};
                          }};
  const auto no_gradient = [&](const Tensors&) {
    return Pullback{
        {}, [name](const Backward&) -> Tensors { throw Unsupported(name + " has no gradient"); }};
  };
  Tensors plain;
  for (const Tensor& input : inputs) plain.push_back(unwatched(input));
  const auto compute = [&] { return perform(callback, plain, {result}); };
  return is_floating(result.dtype) ? recorded(inputs, compute, no_gradient)[0] : compute()[0];
}

}  // namespace onnx

std::string onnx_reference() {
  std::string table = "| Family | Operators |\n| --- | --- |\n";
  for (const onnx::Family& family : onnx::families()) {
    std::vector<std::string_view> names;
    for (const onnx::Operator& op : family.operators) names.push_back(op.name);
    std::ranges::sort(names);
    table += fmt::format("| {} | {} |\n", family.title, fmt::join(names, ", "));
  }
  return table;
}

}  // namespace tarn::nn
