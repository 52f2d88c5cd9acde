#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "core/src/graph/apply.hpp"
#include "core/src/text.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

Tensor multiply(const Tensor& a, const Tensor& b) {
  return in_floats(a, [&](const Tensor& real) { return matmul(real, b.to(real.dtype())); });
}

Results gemm(const Call& call) {
  const auto matrix = [&](std::size_t i, std::string_view flag) {
    return call.flag(flag) && call.shape(i).rank() > 1 ? call[i].transpose(-1, -2) : call[i];
  };
  const Tensor a = matrix(0, "transA");
  const Tensor b = matrix(1, "transB");
  const double alpha = call.real("alpha");
  const double beta = call.has(2) ? call.real("beta") : 0;
  if (alpha == 1 && beta == 1 && is_floating(a.dtype()) && b.shape().rank() == 2 &&
      call.shape(2) == Shape{b.shape()[1]})
    return linear(a, b.transpose(0, 1), call[2]);
  return in_floats(a, [&](const Tensor& real) {
    const Tensor y = alpha == 1 ? multiply(real, b) : multiply(real, b) * alpha;
    return beta == 0 ? y : y + call[2].to(y.dtype()).broadcast_to(y.shape()) * beta;
  });
}

bool has(std::string_view labels, char label) { return labels.find(label) != std::string::npos; }

/// An operand of Einsum, with a letter for each axis.
struct Term {
  Tensor values;
  std::string labels;

  Shape lengths(std::string_view some) const {
    Shape shape;
    for (const char label : some) shape.push_back(values.shape()[labels.find(label)]);
    return shape;
  }

  Tensor arranged(std::string_view order) const {
    std::vector<int> axes;
    for (const char label : order) axes.push_back(static_cast<int>(labels.find(label)));
    return values.permute(axes);
  }

  /// Leaves each label on one axis.
  void take_diagonals() {
    for (int axis = values.shape().rank() - 1; axis > 0; --axis) {
      const auto first = static_cast<int>(labels.find(labels[axis]));
      if (first == axis) continue;
      const int64_t length = values.shape()[axis];
      if (values.shape()[first] != length) throw InvalidArgument("a diagonal needs equal axes");
      const Tensor is_diagonal = counting(length, values.shape().rank() - 1 - axis) ==
                                 counting(length, values.shape().rank() - 1 - first);
      values = where(is_diagonal.to(values.device()), values, 0).sum(axis);
      labels.erase(axis, 1);
    }
  }

  void sum_all_but(std::string_view kept) {
    for (int axis = values.shape().rank() - 1; axis >= 0; --axis) {
      if (has(kept, labels[axis])) continue;
      values = values.sum(axis);
      labels.erase(axis, 1);
    }
  }

  /// As one batched matrix product.
  Term times(Term other, const std::string& needed) && {
    sum_all_but(needed + other.labels);
    other.sum_all_but(needed + labels);
    std::string batch, rows, inner, columns;
    for (const char label : labels)
      (!has(other.labels, label) ? rows : has(needed, label) ? batch : inner) += label;
    std::ranges::copy_if(other.labels, std::back_inserter(columns),
                         [&](char label) { return !has(labels, label); });
    const Shape stack = broadcast(lengths(batch), other.lengths(batch));
    const Shape terms = broadcast(lengths(inner), other.lengths(inner));
    const auto matrices = [&](const Term& term, const std::string& own) {
      const Shape shape = joined_shapes({stack, term.lengths(own), terms});
      return reshaped(term.arranged(batch + own + inner).broadcast_to(shape),
                      {stack.elements(), term.lengths(own).elements(), terms.elements()});
    };
    const Tensor left = matrices(*this, rows);
    const Tensor right = matrices(other, columns).transpose(1, 2);
    return {reshaped(matmul(left, stack.elements() == 1 ? right.squeeze(0) : right),
                     joined_shapes({stack, lengths(rows), other.lengths(columns)})),
            batch + rows + columns};
  }
};

/// The axes of an ellipsis get the control characters up to 31, counted from the last.
std::string spelled(std::string labels, int64_t ellipsis) {
  constexpr int64_t most_axes = 31;
  const std::size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  if (!std::ranges::all_of(
          labels, [](unsigned char label) { return label < 128 && std::isalpha(label) != 0; }))
    throw InvalidArgument("its equation may only label axes with letters");
  for (int64_t i = 0; dots != std::string::npos && i < std::min(ellipsis, most_axes); ++i)
    labels.insert(dots, 1, static_cast<char>(most_axes - i));
  return labels;
}

Results einsum(const Call& call) {
  std::string equation = call.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",";
  if (std::ranges::count(rest, ',') != std::ssize(call.node.inputs))
    throw InvalidArgument(in_quotes(equation) + " needs a term for each input");
  std::vector<Term> terms;
  std::string all;
  int64_t ellipsis = 0;
  for (const Tensor& input : call.all()) {
    const std::string own = rest.substr(0, rest.find(','));
    rest.erase(0, own.size() + 1);
    const int64_t unnamed = input.shape().rank() - std::ssize(spelled(own, 0));
    ellipsis = std::max(ellipsis, unnamed);
    Term& term = terms.emplace_back(
        Term{is_floating(input.dtype()) ? input : input.to(DType::f64), spelled(own, unnamed)});
    if (std::ssize(term.labels) != input.shape().rank())
      throw InvalidArgument(
          fmt::format("{} does not label {}", in_quotes(own), to_string(input.shape())));
    all += spelled(own, 0);
    term.take_diagonals();
  }
  // Without an arrow, the result has the labels that occur once, in the order of the alphabet.
  std::string once = "...";
  for (char label = 'A'; label <= 'z'; ++label)
    once.append(std::ranges::count(all, label) == 1 ? 1 : 0, label);
  const std::string result =
      spelled(arrow == std::string::npos ? once : equation.substr(arrow + 2), ellipsis);

  Term total = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string needed = result;
    for (const Term& later : std::span(terms).subspan(i + 1)) needed += later.labels;
    total = std::move(total).times(terms[i], needed);
  }
  total.sum_all_but(result);
  if (!std::ranges::is_permutation(total.labels, result))
    throw InvalidArgument(in_quotes(equation) +
                          " gives its result a label twice, or one that no input has");
  return total.arranged(result).to(call.dtype(0));
}

}  // namespace

Operators product_operators() {
  return {{"MatMul", "ww", [](const Call& call) -> Results { return multiply(call[0], call[1]); }},
          {"Gemm", "www", gemm, {{"alpha", 1.0}, {"beta", 1.0}, {"transA", 0}, {"transB", 0}}},
          {"Einsum", "w*", einsum, {{"equation"}}}};
}

}  // namespace tarn::nn::onnx
