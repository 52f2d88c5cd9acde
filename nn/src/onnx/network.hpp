#pragma once

// An ONNX model as data, with its functions written out and a number for each of its values.

#include <map>
#include <variant>

#include "tarn/nn/module.hpp"

namespace tarn::nn::onnx {

using Id = std::size_t;
/// An optional input or output that is left out.
inline constexpr Id absent = 0;

using Attribute =
    std::variant<std::monostate, int64_t, double, std::string, Shape, std::vector<double>>;

struct Graph;
struct Operator;

/// A module of the program that the model was exported from.
struct Scope {
  std::string name;
  std::string type{};

  bool operator==(const Scope&) const = default;
};

struct Node {
  const Operator* op = nullptr;
  int64_t opset = 0;
  /// The modules that it is in, and then its own name.
  std::vector<Scope> path{};
  std::vector<Id> inputs{};
  std::vector<Id> outputs{};
  /// Those that the file gives. An attribute that is a tensor is one more input instead.
  std::map<std::string, Attribute, std::less<>> attributes{};
  /// An If's two branches, a Loop's body, or the nodes that a recognised layer stands for.
  std::vector<Graph> graphs;

  /// Its inputs, and all that the nodes and the outputs of its graphs read.
  std::vector<Id> reads() const;
};

struct Graph {
  std::vector<Id> inputs{};
  std::vector<Id> outputs{};
  /// Each after those whose values it reads.
  std::vector<Node> nodes{};

  /// Its nodes, with those of inner graphs.
  int64_t size() const;
};

/// What is known of a value before the model runs.
struct Slot {
  std::string name{};
  /// If the file holds it.
  Tensor stored{};
  /// Whether that is among the model's weights, and not written into a node or an inner graph.
  bool is_initializer = false;
  /// Whether it depends on the values of an input that is not read at the call.
  bool follows_input = false;
  /// For a parameter, its type in the file.
  DType parameter_type = DType::f32;
};

struct Network {
  std::string name;
  Graph graph;
  std::vector<Slot> slots;
  /// For each of the graph's inputs. A free axis may have a name.
  std::vector<DeclaredInput> inputs;
  std::vector<std::vector<std::string>> axis_names;
  /// The floating-point type of its inputs, or else of its weights.
  DType own_type = DType::f32;
};

// The steps of an import, in order.

Network read_network(const std::filesystem::path& path);

/// Sorts the nodes, and drops those that no output needs.
void put_in_order(Graph& graph);

/// Finds the inputs that must be read at the call, and the values that follow the others. Takes the
/// weights out of their slots, and returns them as parameters.
std::map<Id, Parameter> analyse(Network& network);

/// Replaces the nodes that spell a layer out with one node for it.
void recognise_layers(Network& network);

}  // namespace tarn::nn::onnx
