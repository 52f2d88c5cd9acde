#include "nn/src/model_file/builder.hpp"

#include <fmt/format.h>

#include <utility>

#include "core/src/text.hpp"
#include "nn/src/config/read_fields.hpp"
#include "nn/src/model_file/blocks.hpp"
#include "nn/src/model_file/registry.hpp"
#include "nn/src/model_file/repetition.hpp"
#include "tarn/nn/containers.hpp"

namespace tarn::nn {
namespace {

constexpr int most_layers = 1'000'000;
constexpr int deepest_nesting = 64;

/// How deep a layer lies.
struct Depth {
  int containers = 0;
  int blocks = 0;
};

/// One name or a list of them, in which null is an empty name.
std::vector<std::string> names_in(Value layer, const std::string& key) {
  const Value given = layer[key];
  std::vector<std::string> names;
  for (std::size_t i = 0; i < (given.json->is_array() ? given.json->size() : 1); ++i) {
    const Json& name = *(given.json->is_array() ? given[i] : given).json;
    if (!name.is_string() && !name.is_null())
      throw InvalidArgument(key + ": " + shown(name) + " is not a name in quotes");
    names.push_back(name.is_null() ? "" : name.get<std::string>());
  }
  return names;
}

class Builder {
 public:
  Builder(const Json& file, std::string_view root_type)
      : file_(file), root_type_(root_type), blocks_(read_blocks(file)) {
    for (const LayerType& type : layer_types()) layers_.emplace(lower_case(type.name), type);
    // A block keeps its meaning when a later release has a layer of that name.
    for (const std::string& name : container_types) {
      if (blocks_.contains(lower_case(name)))
        throw InvalidArgument("/blocks: " + in_quotes(name) +
                              " is a layer type already; rename the block");
    }
  }

  AnyModule build() {
    check_limits({&file_}, {});
    return build({&file_}, "");
  }

 private:
  std::string type_of(Value layer) const {
    return type_name(*layer["type"].json, layer.json == &file_ ? root_type_ : "");
  }

  /// Whether the layer has that type, and no block or user's layer has taken the name.
  bool is_built_in(Value layer, const std::string& type) const {
    const Json& written = *layer["type"].json;
    const std::string own = written.is_string()    ? written.get<std::string>()
                            : layer.json == &file_ ? root_type_
                                                   : "";
    return lower_case(own) == type && !blocks_.contains(type) && !layers_.contains(type);
  }

  void count_use() {
    if (++block_uses_ > 4 * most_layers)
      throw InvalidArgument(fmt::format(
          "blocks are used or repeated more often than the limit of {} times", 4 * most_layers));
  }

  /// Walks the expanded model without building it, so that one past the limits is refused at once.
  void check_limits(Value layer, Depth depth) {
    if (!layer.json->is_object()) return;
    const Json& written = *layer["type"].json;
    const auto block =
        blocks_.find(lower_case(written.is_string() ? written.get<std::string>() : root_type_));
    if (block != blocks_.end()) {
      for (const Scope* outer = layer.scope; outer != nullptr; outer = outer->use.scope) {
        if (outer->block == &block->second)
          throw InvalidArgument("/blocks: " + in_quotes(block->second.name) + " contains itself");
      }
      if (++depth.blocks > 4 * deepest_nesting)
        throw InvalidArgument(
            fmt::format("blocks are nested deeper than the limit of {}", 4 * deepest_nesting));
      count_use();
      const Scope scope{&block->second, layer};
      return check_limits({scope.block->definition, &scope}, depth);
    }
    if (depth.containers++ > deepest_nesting)
      throw InvalidArgument(
          fmt::format("layers are nested deeper than the limit of {}", deepest_nesting));
    if (is_built_in(layer, "repeat")) {
      const Json& times = *layer["times"].json;
      for (double i = 0; times.is_number() && i < times.get<double>(); ++i) {
        count_use();
        check_limits(layer["layer"], depth);
      }
      return;
    }
    if (layer_count_++ > most_layers)
      throw InvalidArgument(fmt::format(
          "with its blocks expanded, the model has more than the limit of {} layers", most_layers));
    for (const char* key : {"layers", "branches"}) {
      const Value list = layer[key];
      for (std::size_t i = 0; list.json->is_array() && i < list.json->size(); ++i)
        check_limits(list[i], depth);
    }
    for (const char* key : {"shortcut", "activation"}) check_limits(layer[key], depth);
  }

  /// `wired` says that the layer is a graph's, and so may have the key "from".
  AnyModule build(Value layer, const std::string& pointer, bool wired = false) {
    std::string type;
    const Json& name = *layer["name"].json;
    try {
      if (!layer.json->is_object())
        throw InvalidArgument(shown(*layer.json) +
                              R"( is not a layer; write an object such as {"type": "ReLU"})");
      type = type_of(layer);
      if (!name.is_null() && !name.is_string())
        throw InvalidArgument("name: " + shown(name) + " is not a string");
      AnyModule module = build_typed(layer, type, pointer, wired);
      if (name.is_string()) module->set_name(name.get<std::string>());
      return module;
    } catch (Error& error) {
      const std::string what =
          printable(type.substr(0, 80)) +
          (name.is_string() ? (type.empty() ? "" : " ") + in_quotes(name.get<std::string>()) : "");
      const std::string place = pointer.empty() || what.empty()
                                    ? printable(pointer) + what
                                    : fmt::format("{} ({})", printable(pointer), what);
      if (!placed_ && !place.empty()) error.locate(place);
      placed_ = true;
      throw;
    }
  }

  AnyModule build_typed(Value layer, const std::string& type, const std::string& pointer,
                        bool wired) {
    Keys keys = layer.json == &file_ ? reserved_keys : Keys{"type", "name"};
    for (const std::string& key : yielding_keys) {
      if (layer.json == &file_ && !root_takes(file_, root_type_, key)) keys.push_back(key);
    }
    if (wired) keys.emplace_back("from");
    const std::string key = lower_case(type);
    if (const auto block = blocks_.find(key); block != blocks_.end())
      return use_block(block->second, layer, pointer, keys);
    if (key == "sequential") return with_children(Sequential(), layer, pointer, "layers", keys);
    if (key == "residual") return residual(layer, pointer, keys);
    if (key == "concat") {
      keys.emplace_back("axis");
      const Json& axis = *layer["axis"].json;
      return with_children(
          Concat(axis.is_null() ? 1 : at_place("axis", [&] { return whole_number(axis); })), layer,
          pointer, "branches", keys);
    }
    if (is_built_in(layer, "graph")) return graph(layer, pointer, keys);
    if (is_built_in(layer, "repeat"))
      throw InvalidArgument("it stands only in a list of layers, such as a Sequential's");
    const auto found = layers_.find(key);
    if (found == layers_.end()) throw InvalidArgument(unknown_type(*layer.json, type));

    Json settings = Json::object();
    for (const auto& item : layer.json->items()) {
      if (std::ranges::count(keys, item.key()) == 0)
        settings[item.key()] = layer[item.key()].expanded();
    }
    return found->second.build([&](const Fields& fields) { read_fields(settings, fields, keys); });
  }

  AnyModule use_block(const Block& block, Value layer, const std::string& pointer, Keys keys) {
    keys.insert(keys.end(), block.parameters.begin(), block.parameters.end());
    require_known_keys(*layer.json, keys);
    for (const std::string& parameter : block.parameters) {
      if (!layer.json->contains(parameter))
        throw InvalidArgument(
            fmt::format("{} is missing; the block needs it", in_quotes(parameter)));
    }
    const Scope scope{&block, layer};
    AnyModule module = build({block.definition, &scope},
                             pointer + (pointer.empty() ? "" : " > ") + "/blocks/" + block.name);
    // A block that only passes arguments on to another keeps that one's name.
    if (!module->children().empty() && module->shown_type() == module->type())
      module->set_shown_type(block.name);
    return module;
  }

  template <class Kind>
  Kind with_children(Kind container, Value layer, const std::string& pointer,
                     const std::string& key, Keys keys) {
    keys.push_back(key);
    require_known_keys(*layer.json, keys);
    const Value list = layer[key];
    if (!list.json->is_array())
      throw InvalidArgument(fmt::format("\"{}\" must be a list of layers", key));
    for (std::size_t i = 0; i < list.json->size(); ++i) {
      const bool is_null_argument = list[i].json->is_null() && !list.json->at(i).is_null();
      if (!is_null_argument)
        add_child(container, list[i], fmt::format("{}/{}/{}", pointer, key, i));
    }
    return container;
  }

  /// One layer, or all those that a Repeat stands for.
  template <class Kind>
  void add_child(Kind& container, Value layer, const std::string& pointer) {
    if (layer.json->is_object() && is_built_in(layer, "repeat")) {
      Repetition repetition = at_place(printable(pointer) + " (Repeat)", [&] {
        const bool was_placed = std::exchange(placed_, true);
        Repetition checked(layer);
        placed_ = was_placed;
        return checked;
      });
      for (int64_t i = 0; i < repetition.times(); ++i)
        add_child(container, repetition.copy(i), pointer + "/layer");
      return;
    }
    AnyModule child = build(layer, pointer, std::is_same_v<Kind, Graph>);
    if constexpr (std::is_same_v<Kind, Graph>) {
      if (!layer["from"].json->is_null()) {
        std::string name =
            child->name().empty() ? std::to_string(container.children().size()) : child->name();
        return container.add(std::move(name), std::move(child), names_in(layer, "from"));
      }
    }
    container.add(std::move(child));
  }

  Graph graph(Value layer, const std::string& pointer, Keys keys) {
    keys.insert(keys.end(), {"inputs", "outputs"});
    Graph result =
        with_children(layer["inputs"].json->is_null() ? Graph() : Graph(names_in(layer, "inputs")),
                      layer, pointer, "layers", keys);
    if (!layer["outputs"].json->is_null()) result.set_outputs(names_in(layer, "outputs"));
    result.order();
    return result;
  }

  Residual residual(Value layer, const std::string& pointer, Keys keys) {
    keys.insert(keys.end(), {"shortcut", "activation"});
    Residual result = with_children(Residual(), layer, pointer, "layers", keys);
    for (const auto& [key, set] : {std::pair("shortcut", &Residual::set_shortcut),
                                   std::pair("activation", &Residual::set_activation)}) {
      if (layer[key].json->is_null()) continue;
      AnyModule child = build(layer[key], pointer + "/" + key);
      std::string name = child->name().empty() ? key : child->name();
      (result.*set)(std::move(name), std::move(child));
    }
    return result;
  }

  std::string unknown_type(const Json& layer, const std::string& type) const {
    if (lower_case(type).find("pooling") != std::string::npos || layer.contains("pool_size") ||
        layer.contains("class_name")) {
      return "these are Keras's names" + std::string(keras_advice);
    }
    if (type.empty()) {
      return &layer == &file_
                 ? R"("type" is missing; add it, or for a file saved by Burn pass it with --type)"
                 : R"("type" is missing)";
    }
    Keys names = container_types;
    names.insert(names.end(), {"Graph", "Repeat"});
    for (const auto& item : blocks_) names.push_back(item.second.name);
    for (const auto& item : layers_) names.push_back(item.second.name);
    return "unknown type " + in_quotes(type) + suggestion_for_slip(type, names);
  }

  const Json& file_;
  std::string root_type_;
  Blocks blocks_;
  /// By name in lower case.
  std::map<std::string, LayerType> layers_;
  int layer_count_ = 0;
  int block_uses_ = 0;
  /// Whether the error on its way out has its place yet.
  bool placed_ = false;
};

}  // namespace

bool root_takes(const Json& file, std::string_view type, const std::string& key) {
  const std::string name = lower_case(type_name(file.value("type", Json()), type));
  const Blocks blocks = read_blocks(file);
  bool takes = blocks.contains(name) && blocks.at(name).parameters.contains(key);
  for (const LayerType& layer : layer_types()) {
    if (lower_case(layer.name) != name) continue;
    layer.describe(
        [&](const Fields& fields) { takes = std::ranges::count(fields, key, &Field::key) > 0; });
  }
  return takes;
}

AnyModule build_model(const Json& file, std::string_view type) {
  return Builder(file, type).build();
}

}  // namespace tarn::nn
