// The JSON Schema and the layer reference, both from the field tables.

#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "core/src/files/json.hpp"
#include "core/src/text.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/model_file/recipe.hpp"
#include "nn/src/model_file/registry.hpp"

namespace tarn::nn {
namespace {

/// The parts that no table describes.
constexpr std::string_view skeleton =
#include "schema_skeleton.json.inc"
    ;

Json reference_to(const std::string& name) { return {{"$ref", "#/definitions/" + name}}; }

/// Anywhere, a value may also be null or a block's `$` name.
Json or_unset(const Json& schema) { return {{"anyOf", {schema, reference_to("unset")}}}; }

Json lengths(const std::set<int64_t>& allowed) {
  Json choices;
  for (const int64_t length : allowed)
    choices.push_back({{"minItems", length}, {"maxItems", length}});
  return choices;
}

/// A regular expression for `names` in any letter case.
std::string in_any_case(const auto& names) {
  std::string pattern;
  for (const std::string_view name : names) {
    pattern += pattern.empty() ? "^(" : "|";
    for (const char letter : lower_case(name)) {
      pattern += letter >= 'a' && letter <= 'z'
                     ? fmt::format("[{}{:c}]", letter, letter - 'a' + 'A')
                     : std::string(1, letter);
    }
  }
  return pattern + ")$";
}

Json flag_schema() { return {{"enum", {true, false, 0, 1}}}; }

Json number_schema(const Field& field, const char* type) {
  Json schema{{"type", type}};
  if (std::isfinite(field.least)) schema["minimum"] = field.least;
  if (std::isfinite(field.most)) schema["maximum"] = field.most;
  return schema;
}

/// One number stands for a list of it.
Json list_schema(const Field& field, const char* type) {
  Json schema = number_schema(field, type);
  schema.update({{"type", Json::array({type, "array"})}, {"items", or_unset(schema)}});
  return schema;
}

Json value_schema(const Field& field) {
  return std::visit(
      Overloaded{
          [](bool*) { return flag_schema(); }, [](std::optional<bool>*) { return flag_schema(); },
          [&](double*) { return number_schema(field, "number"); },
          [&](std::optional<double>*) { return number_schema(field, "number"); },
          [&](Shape*) { return list_schema(field, "integer"); },
          [&](std::vector<double>*) { return list_schema(field, "number"); },
          [&](std::string*) {
            return field.choices.empty() ? Json{{"type", "string"}} : Json{{"enum", field.choices}};
          },
          [&](std::span<int64_t> extents) {
            Json schema = list_schema(field, "integer");
            schema["anyOf"] = lengths({1, std::ssize(extents)});
            return schema;
          },
          [](PaddingField member) { return reference_to(fmt::format("padding{}d", member.rank)); },
          [&](auto*) { return number_schema(field, "integer"); }},
      field.member);
}

Json padding_schema(int rank) {
  const auto amounts = [](const std::set<int64_t>& counts) {
    return Json{{"type", {"integer", "array"}},
                {"minimum", 0},
                {"items", or_unset({{"type", "integer"}, {"minimum", 0}})},
                {"anyOf", lengths(counts)}};
  };
  const Json explicit_amounts = or_unset(amounts({1, rank, 2 * rank}));
  const Json explicit_form{
      {"type", "object"},
      {"minProperties", 1},
      {"additionalProperties", false},
      {"properties", {{"Explicit", explicit_amounts}}},
      {"patternProperties", {{in_any_case(std::array{"Explicit"}), explicit_amounts}}}};
  const Json any_name{{"type", "string"}, {"pattern", in_any_case(padding_names)}};
  return {{"anyOf", {Json{{"enum", padding_names}}, any_name, amounts({1, rank}), explicit_form}}};
}

Json layer_schema(const Fields& fields) {
  Json schema{{"properties", Json::object()}};
  for (const Field& field : fields) {
    Json property = or_unset(value_schema(field));
    property["description"] = field.about;
    if (field.presence == Field::required) {
      schema["required"].push_back(field.key);
      property["not"] = {{"type", "null"}};
    } else if (field.follows.empty()) {
      property["default"] = Json::parse(text_of(field).json);
    }
    schema["properties"][std::string(field.key)] = property;
    if (!field.alias.empty()) schema["properties"][std::string(field.alias)] = property;
  }
  return schema;
}

Json closed_schema(auto config) {
  Json schema = layer_schema(config.fields());
  schema.update({{"type", {"object", "null"}}, {"additionalProperties", false}});
  return schema;
}

/// An object with the `type` of one of the alternatives, or that name alone.
template <class Variant>
Json choice_schema() {
  Json choices;
  for (const Variant& alternative : alternatives<Variant>()) {
    std::visit(
        [&](const auto& config) {
          const Json name{{"type", "string"},
                          {"anyOf",
                           {Json{{"const", config.type()}},
                            Json{{"pattern", in_any_case(std::array{config.type()})}}}}};
          Json object = closed_schema(config);
          object["properties"]["type"] = name;
          object["required"].push_back("type");
          choices.push_back(name);
          choices.push_back(object);
        },
        alternative);
  }
  return {{"anyOf", choices}};
}

Json recipe_schema() {
  Json schema = closed_schema(Recipe());
  schema["description"] = "How `tarn train` trains the model.";
  schema["properties"].update(
      {{"loss", choice_schema<LossConfig>()},
       {"optimizer", choice_schema<OptimizerConfig>()},
       {"schedule", choice_schema<ScheduleConfig>()},
       {"groups", {{"type", {"array", "null"}}, {"items", closed_schema(ParameterGroup())}}},
       {"augmentation", closed_schema(Augmentation())}});
  return schema;
}

std::string kind_of(const Field& field) {
  std::string kind =
      std::visit(Overloaded{[](bool*) -> std::string { return "true or false"; },
                            [](std::optional<bool>*) -> std::string { return "true or false"; },
                            [](double*) -> std::string { return "number"; },
                            [&](std::string*) {
                              return field.choices.empty()
                                         ? "text"
                                         : fmt::format("`{}`", fmt::join(field.choices, "` or `"));
                            },
                            [](std::span<int64_t>) -> std::string { return "extents"; },
                            [](std::optional<double>*) -> std::string { return "number"; },
                            [](Shape*) -> std::string { return "integers"; },
                            [](std::vector<double>*) -> std::string { return "numbers"; },
                            [](PaddingField) -> std::string { return "padding"; },
                            [](auto*) -> std::string { return "integer"; }},
                 field.member);
  if (std::isfinite(field.least)) kind += fmt::format(", from {}", field.least);
  if (std::isfinite(field.most)) kind += fmt::format(" to {}", field.most);
  return kind;
}

std::string markdown_table(const Fields& fields) {
  if (fields.empty()) return "No settings.\n";
  std::string text = "| Key | Value | Default | Meaning |\n| --- | --- | --- | --- |\n";
  for (const Field& field : fields) {
    const std::string value =
        field.follows.empty() ? text_of(field).json : std::string(field.follows);
    text += fmt::format(
        "| `{}`{} | {} | {} | {} |\n", field.key,
        field.alias.empty() ? "" : fmt::format(" or `{}`", field.alias), kind_of(field),
        field.presence == Field::required ? "required" : "`" + value + "`", field.about);
  }
  return text;
}

}  // namespace

std::string json_schema() {
  Json schema = Json::parse(skeleton);
  Json& definitions = schema["definitions"];
  for (const int rank : {1, 2, 3})
    definitions[fmt::format("padding{}d", rank)] = padding_schema(rank);
  definitions["training"] = recipe_schema();
  std::vector<std::string> names = container_types;
  names.insert(names.end(), {"Graph", "Repeat"});
  for (const LayerType& type : layer_types()) {
    type.describe([&](const Fields& fields) { definitions[type.name] = layer_schema(fields); });
    names.push_back(type.name);
  }
  for (const std::string& name : names) {
    Json& definition = definitions[name];
    for (const char* key : {"type", "name", "$schema", "input_shape", "picture", "blocks"})
      definition["properties"][key] = true;
    for (const char* key : {"checkpoint", "training", "from"})
      definition["properties"].emplace(key, true);
    definition["additionalProperties"] = false;
    definitions["layer"]["allOf"].push_back(
        {{"if", {{"required", {"type"}}, {"properties", {{"type", {{"const", name}}}}}}},
         {"then", reference_to(name)}});
  }
  // Any other name may be a block's, unless the file has none.
  definitions["layer"]["properties"]["type"] = {
      {"anyOf", {Json{{"enum", names}}, Json{{"type", "string"}}}}};
  definitions["built_in"]["properties"]["type"] = {{"pattern", in_any_case(names)}};

  // A definition to a line keeps the file short, and its changes readable.
  std::vector<std::string> lines;
  for (const auto& item : definitions.items())
    lines.push_back(json_string(item.key()) + ": " + item.value().dump());
  schema.erase("definitions");
  std::string head = schema.dump(2);
  head.resize(head.size() - 2);
  return fmt::format("{},\n  \"definitions\": {{\n    {}\n  }}\n}}\n", head,
                     fmt::join(lines, ",\n    "));
}

std::string layer_reference() {
  const std::vector<LayerType> types = layer_types();
  const auto exists = [&](const std::string& name) {
    return std::ranges::count(types, name, &LayerType::name) > 0;
  };
  std::string text;
  for (const LayerType& type : types) {
    // The ranks of a family share the section of the 2-D one.
    const std::string family = type.name.substr(0, std::max<std::size_t>(type.name.size(), 2) - 2);
    const bool in_family = exists(family + "2d") && exists(family + "3d");
    if (in_family && !type.name.ends_with("2d")) continue;
    const std::string first = exists(family + "1d") ? family + "1d, " : "";
    text += in_family ? fmt::format("### {0}{1}2d, {1}3d\n\n", first, family)
                      : fmt::format("### {}\n\n", type.name);
    type.describe([&](const Fields& fields) { text += markdown_table(fields) + "\n"; });
  }
  text.pop_back();
  return text;
}

}  // namespace tarn::nn
