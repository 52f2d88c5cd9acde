#pragma once

#include <set>

#include "nn/src/onnx/network.hpp"

namespace tarn::nn::onnx {

/// Nodes as a formula, such as `Mul(x,Div(x,2)|Mul(x,W))`. A node's later inputs may be left out.
/// A small letter is any value, and the same one wherever it recurs. A capital is one that follows
/// no input, a number is a stored constant, and of the forms between `|` the first that fits
/// counts.
struct Pattern {
  explicit Pattern(std::string_view text) : Pattern(&text) {}

  /// An operator, a letter or a number.
  std::string word;
  std::vector<Pattern> inputs;
  std::shared_ptr<const Pattern> otherwise;

 private:
  /// Takes what it reads off the text.
  explicit Pattern(std::string_view* text);
};

struct Match {
  std::map<char, Id> values;
  /// In the graph's order, which is that of their addresses.
  std::set<Node*> nodes;
};

/// Finds patterns in a network's main graph.
class Matcher {
 public:
  explicit Matcher(Network& network);

  /// A match that ends in `last`, and whose other values nothing else reads.
  std::optional<Match> find(const Pattern& pattern, Node& last) const;

 private:
  /// These change `match` only if they succeed.
  bool fits(const Pattern& pattern, Id id, Match& match) const;
  bool fits_node(const Pattern& pattern, Node& node, Match& match) const;

  const std::vector<Slot>& slots_;
  std::vector<Node*> makers_;
  std::vector<std::ptrdiff_t> readers_;
};

}  // namespace tarn::nn::onnx
