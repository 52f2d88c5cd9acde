#include "nn/src/model_file/blocks.hpp"

#include "core/src/text.hpp"
#include "tarn/error.hpp"

namespace tarn::nn {
namespace {

/// Far more than any setting has.
constexpr int most_setting_values = 256;

/// The name after the `$`, or empty.
std::string parameter_name(const Json& json) {
  const auto* text = json.get_ptr<const std::string*>();
  return text != nullptr && text->starts_with('$') ? text->substr(1) : "";
}

void collect_parameters(const Json& json, std::set<std::string>& names) {
  if (json.is_structured()) {
    for (const Json& item : json) collect_parameters(item, names);
  } else if (std::string name = parameter_name(json); !name.empty()) {
    names.insert(std::move(name));
  }
}

Value followed(Value value) {
  const std::string name = value.scope != nullptr ? parameter_name(*value.json) : "";
  return name.empty() ? value : value.scope->use[name];
}

Json expand(Value value, int& budget) {
  if (--budget < 0) throw InvalidArgument("the value is far too long for a setting");
  if (!value.json->is_structured()) return *value.json;
  Json result = value.json->type();
  if (result.is_array()) {
    for (std::size_t i = 0; i < value.json->size(); ++i) result.push_back(expand(value[i], budget));
  } else {
    for (const auto& item : value.json->items())
      result[item.key()] = expand(value[item.key()], budget);
  }
  return result;
}

}  // namespace

Blocks read_blocks(const Json& file) {
  const Json& definitions = *Value{&file}["blocks"].json;
  if (!definitions.is_null() && !definitions.is_object())
    throw InvalidArgument("/blocks: it must be an object of named layers");
  Blocks blocks;
  for (const auto& item : definitions.items()) {
    Block block{item.key(), &item.value(), {}};
    collect_parameters(item.value(), block.parameters);
    if (!blocks.emplace(lower_case(item.key()), std::move(block)).second) {
      throw InvalidArgument("/blocks: " + in_quotes(item.key()) +
                            " differs from another block's name only in letter case");
    }
  }
  return blocks;
}

Value Value::operator[](const std::string& key) const {
  static const Json null;
  const auto found = json->find(key);
  return found == json->end() ? Value{&null} : followed({&*found, scope});
}

Value Value::operator[](std::size_t position) const {
  return followed({&json->at(position), scope});
}

Json Value::expanded() const {
  int budget = most_setting_values;
  return expand(*this, budget);
}

}  // namespace tarn::nn
