#include "nn/src/onnx/pattern.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

bool skip(std::string_view& text, char sign) {
  const bool is_there = text.starts_with(sign);
  text.remove_prefix(is_there ? 1 : 0);
  return is_there;
}

bool is_number(const Tensor& stored, const std::string& word) {
  // Only attention has a 0, and there it may have an axis without changing the result's.
  const bool is_single =
      stored.defined() && (stored.shape().empty() || (word == "0" && stored.shape() == Shape{1}));
  if (!is_single || !is_floating(stored.dtype())) return false;
  double wanted = 0;
  std::from_chars(word.data(), word.data() + word.size(), wanted);
  const double tolerance = size_of(stored.dtype()) == 2 ? 1e-3 : 1e-7;
  return std::abs(stored.to_vector<double>()[0] - wanted) <= tolerance * wanted;
}

}  // namespace

Pattern::Pattern(std::string_view* text) : word(text->substr(0, text->find_first_of("(,|)"))) {
  text->remove_prefix(word.size());
  while (skip(*text, inputs.empty() ? '(' : ',')) inputs.push_back(Pattern(text));
  if (!inputs.empty()) skip(*text, ')');
  if (skip(*text, '|')) otherwise = std::make_shared<const Pattern>(Pattern(text));
}

Matcher::Matcher(Network& network)
    : slots_(network.slots), makers_(slots_.size()), readers_(slots_.size()) {
  for (const Id id : network.graph.outputs) ++readers_[id];
  for (Node& node : network.graph.nodes) {
    for (const Id id : node.reads()) ++readers_[id];
    if (node.outputs.size() == 1 && node.outputs[0] != absent) makers_[node.outputs[0]] = &node;
  }
}

std::optional<Match> Matcher::find(const Pattern& pattern, Node& last) const {
  Match match;
  if (last.outputs.size() != 1 || !slots_[last.outputs[0]].follows_input ||
      !fits(pattern, last.outputs[0], match))
    return std::nullopt;
  for (const Node* node : match.nodes) {
    std::ptrdiff_t inside = 0;
    for (const Node* other : match.nodes)
      inside += std::ranges::count(other->inputs, node->outputs[0]);
    const bool is_an_input = std::ranges::any_of(
        match.values, [&](const auto& named) { return named.second == node->outputs[0]; });
    if (node != &last && (inside < readers_[node->outputs[0]] || is_an_input)) return std::nullopt;
  }
  return match;
}

bool Matcher::fits(const Pattern& pattern, Id id, Match& match) const {
  const char first = pattern.word[0];
  bool does = false;
  if (!pattern.inputs.empty())
    does = makers_[id] != nullptr && fits_node(pattern, *makers_[id], match);
  else if (first <= '9')
    does = is_number(slots_[id].stored, pattern.word);
  else if (id != absent && (first >= 'a' || !slots_[id].follows_input))
    does = match.values.emplace(first, id).first->second == id;
  return does || (pattern.otherwise != nullptr && fits(*pattern.otherwise, id, match));
}

bool Matcher::fits_node(const Pattern& pattern, Node& node, Match& match) const {
  if (node.op == nullptr || node.op->name != pattern.word || !node.graphs.empty() ||
      node.inputs.size() < pattern.inputs.size())
    return false;
  const auto fits_inputs = [&](const std::vector<Id>& inputs) {
    Match more = match;
    for (std::size_t i = 0; i < pattern.inputs.size(); ++i) {
      if (!fits(pattern.inputs[i], inputs[i], more)) return false;
    }
    more.nodes.insert(&node);
    match = std::move(more);
    return true;
  };
  const bool commutes = pattern.word == "Add" || pattern.word == "Mul";
  return fits_inputs(node.inputs) || (commutes && fits_inputs({node.inputs[1], node.inputs[0]}));
}

}  // namespace tarn::nn::onnx
