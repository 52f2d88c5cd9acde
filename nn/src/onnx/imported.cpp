// A network as a module. Its children are the modules that it was exported from and their layers,
// which give errors, summaries and parameters their places. The root runs them all.

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/src/files/file.hpp"
#include "nn/src/onnx/operators.hpp"
#include "nn/src/onnx/run.hpp"
#include "tarn/nn/onnx.hpp"

namespace tarn::nn {
namespace onnx {
namespace {

std::string shown(const Attribute& attribute) {
  return std::visit(
      Overloaded{[](std::monostate) { return std::string(); },
                 [](const std::string& text) { return text; },
                 [](int64_t number) { return std::to_string(number); },
                 [](double number) { return fmt::to_string(static_cast<float>(number)); },
                 [](const auto& list) { return fmt::format("[{}]", fmt::join(list, ", ")); }},
      attribute);
}

std::vector<Setting> settings_of(const Node& node) {
  const Operator* op = find_operator(node.op->name);
  std::vector<Setting> all;
  for (const auto& [key, value] : node.attributes) {
    if (key.ends_with("_branch") || key == "body" || value.index() == 0) continue;
    const Attribute& usual = *op->default_of(key);
    const auto* list = std::get_if<Shape>(&value);
    const bool is_default = shown(value) == shown(usual) ||
                            (list != nullptr && std::ranges::all_of(*list, [&](int64_t each) {
                               return Attribute(each) == usual;
                             }));
    all.push_back({key, json_string(shown(value)), key, printable(shown(value)), is_default});
  }
  return all;
}

/// A node that follows an input. The nodes that do not, such as arithmetic on shapes, run with the
/// next one that does.
struct Layer {
  std::size_t node;
  std::vector<Id> parameters;
};

/// One layer, or a module with several.
class Part : public Placed {
 public:
  std::string type() const override { return type_; }
  std::vector<Setting> settings() const override { return settings_; }

 protected:
  /// Takes layers whose paths agree before `depth`. It lists their parameters' numbers in the order
  /// in which `parameters()` will have them.
  void add_layers(std::span<const Layer> layers, std::size_t depth, const Network& network,
                  std::map<Id, Parameter>& parameters) {
    std::map<std::string, int> uses;
    const auto path = [&](const Layer& layer) -> auto& {
      return network.graph.nodes[layer.node].path;
    };
    while (!layers.empty()) {
      const Scope& scope = path(layers[0])[depth];
      const auto is_inside = [&](const Layer& layer) {
        return path(layer).size() > depth + 1 && path(layer)[depth].name == scope.name;
      };
      const std::size_t count = std::ranges::find_if_not(layers, is_inside) - layers.begin();
      Part part;
      std::string name = scope.name;
      if (count > 1) {
        part.type_ = scope.type.empty() ? "Module" : scope.type;
        part.add_layers(layers.first(count), depth + 1, network, parameters);
      } else {
        // A module of one layer is that layer.
        for (std::size_t i = depth + 1; i + 1 < path(layers[0]).size(); ++i)
          name += "." + path(layers[0])[i].name;
        part.become(layers[0], network, parameters);
      }
      // A module that is called again gets a number.
      for (const std::string first = name; uses[name]++ > 0;)
        name = fmt::format("{}_{}", first, name == first ? uses[first] - 1 : uses[first]++);
      add_child(name, std::move(part));
      layers = layers.subspan(std::max<std::size_t>(count, 1));
    }
  }

  bool has_nested_paths() const override { return false; }

 private:
  void become(const Layer& layer, const Network& network, std::map<Id, Parameter>& parameters) {
    position = layer.node;
    type_ = network.graph.nodes[layer.node].op->name;
    settings_ = settings_of(network.graph.nodes[layer.node]);
    for (const Id id : layer.parameters) add_parameter(std::move(parameters.at(id)));
  }

  Tensors compute_all(const Tensors& /*inputs*/) const override {
    throw Unsupported("a part of an ONNX model runs only within the whole");
  }

  std::string type_ = "ONNX";
  std::vector<Setting> settings_;
};

class Imported final : public Part {
 public:
  Imported(Network network, std::map<Id, Parameter> parameters) {
    auto schedule = std::make_shared<Schedule>(Schedule{std::move(network)});
    const Graph& graph = schedule->network.graph;
    // A parameter belongs to the first layer that it reaches.
    std::vector<Layer> layers;
    std::set<Id> unplaced;
    for (const auto& [id, parameter] : parameters) unplaced.insert(id);
    std::vector<Id> waiting;
    std::map<Id, std::size_t> last_reader;
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      const Node& node = graph.nodes[i];
      for (const Id id : node.reads()) {
        last_reader[id] = i;
        if (unplaced.erase(id) > 0) waiting.push_back(id);
      }
      const auto follows = [&](Id id) { return schedule->network.slots[id].follows_input; };
      if (node.op->name != "Identity" && std::ranges::any_of(node.outputs, follows))
        layers.push_back({i, std::exchange(waiting, {})});
    }
    for (const Id id : graph.outputs) last_reader.erase(id);
    schedule->ends.resize(graph.nodes.size());
    for (const auto& [id, reader] : last_reader) schedule->ends[reader].push_back(id);

    for (const Id id : waiting) add_parameter(std::move(parameters.at(id)));
    schedule->parameters = waiting;
    for (const Layer& layer : layers)
      std::ranges::copy(layer.parameters, std::back_inserter(schedule->parameters));
    add_layers(layers, 0, schedule->network, parameters);
    schedule_ = std::move(schedule);
  }

  std::vector<std::string> input_names() const override { return names_of(network().graph.inputs); }
  std::vector<std::string> output_names() const override {
    return names_of(network().graph.outputs);
  }
  std::vector<DeclaredInput> declared_inputs() const override { return network().inputs; }

 private:
  const Network& network() const { return schedule_->network; }

  std::vector<std::string> names_of(const std::vector<Id>& ids) const {
    std::vector<std::string> names;
    names.reserve(ids.size());
    for (const Id id : ids) names.push_back(network().slots[id].name);
    return names;
  }

  Tensors compute_all(const Tensors& inputs) const override {
    return run_model(*this, *schedule_, inputs);
  }

  std::shared_ptr<const Schedule> schedule_;
};

}  // namespace
}  // namespace onnx

AnyModule load_onnx(const std::filesystem::path& path) {
  return in_file_of(FileKind::onnx, path, [&] {
    onnx::Network network = onnx::read_network(path);
    std::map<onnx::Id, Parameter> parameters = onnx::analyse(network);
    onnx::recognise_layers(network);
    return AnyModule(onnx::Imported(std::move(network), std::move(parameters)));
  });
}

}  // namespace tarn::nn
