// Reads configs from JSON as Burn saves it and as people type it.

#include "nn/src/config/read_fields.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/src/files/file.hpp"
#include "nn/src/config/fields.hpp"

namespace tarn::nn {
namespace {

double read_real(const Json& value) {
  if (!value.is_number()) throw InvalidArgument(shown(value) + " is not a number");
  return value.get<double>();
}

std::vector<int64_t> read_numbers(const Json& value, bool may_keep_length = false) {
  if (!value.is_array()) return {whole_number(value)};
  std::vector<int64_t> numbers;
  for (const Json& item : value)
    numbers.push_back(may_keep_length && item.is_null() ? keep_length : whole_number(item));
  return numbers;
}

void read_extents(const Json& value, std::span<int64_t> extents, bool may_keep_length) {
  const std::vector<int64_t> numbers = read_numbers(value, may_keep_length);
  if (numbers.size() != 1 && numbers.size() != extents.size()) {
    throw InvalidArgument(fmt::format("{} has {} values, but the layer has {} spatial {}",
                                      shown(value), numbers.size(), extents.size(),
                                      extents.size() == 1 ? "axis" : "axes"));
  }
  for (std::size_t i = 0; i < extents.size(); ++i) extents[i] = numbers[i % numbers.size()];
}

Padding read_padding(const Json& value, int rank) {
  if (value.is_string()) {
    const std::string name = lower_case(value.get<std::string>());
    if (name == "valid") return Padding::valid();
    if (name == "same") return Padding::same();
    if (name == "samelower") return Padding::same_lower();
    if (name == "explicit")
      throw InvalidArgument(R"(Explicit needs its amounts: write {"Explicit": [...]})");
    throw InvalidArgument("unknown padding " + shown(value) +
                          suggestion(name, {padding_names.begin(), padding_names.end()}));
  }
  if (value.is_object()) {
    if (value.size() != 1 || lower_case(value.begin().key()) != "explicit") {
      throw InvalidArgument(shown(value) + R"( is not of the form {"Explicit": [...]})");
    }
    return Padding::explicitly(read_numbers(value.front()));
  }
  std::vector<int64_t> amounts = read_numbers(value);
  if (amounts.size() != 1 && std::ssize(amounts) != rank) {
    constexpr std::array sides{"left, right", "top, left, bottom, right",
                               "front, top, left, back, bottom, right"};
    throw InvalidArgument(fmt::format(
        R"({} is not one amount per axis, and frameworks order longer lists differently; write {{"Explicit": [{}]}})",
        shown(value), sides.at(rank - 1)));
  }
  return Padding::explicitly(std::move(amounts));
}

void read_value(const Json& value, const Field& field) {
  std::visit(
      Overloaded{
          [&](bool* flag) { *flag = read_bool(value); },
          [&](std::optional<bool>* flag) { *flag = read_bool(value); },
          [&](double* number) { *number = read_real(value); },
          [&](std::optional<double>* number) { *number = read_real(value); },
          [&](Shape* list) {
            const std::vector<int64_t> numbers = read_numbers(value);
            list->assign(numbers.begin(), numbers.end());
          },
          [&](std::vector<double>* list) {
            list->clear();
            for (const Json& item : value.is_array() ? value : Json::array({value}))
              list->push_back(read_real(item));
          },
          [&](std::string* text) {
            if (!value.is_string()) throw InvalidArgument(shown(value) + " is not a string");
            *text = value.get<std::string>();
          },
          [&](std::span<int64_t> extents) { read_extents(value, extents, field.may_keep_length); },
          [&](PaddingField member) { *member.padding = read_padding(value, member.rank); },
          [&](std::optional<int64_t>* number) {
            *number = value.is_null() ? std::nullopt : std::optional(whole_number(value));
          },
          [&](int64_t* number) { *number = whole_number(value); }},
      field.member);
}

void read_field(const Json& object, const Field& field, const Fields& fields) {
  const bool may_be_null = std::holds_alternative<std::optional<int64_t>*>(field.member);
  std::optional<std::string> given;
  for (const std::string_view key : {field.key, field.alias}) {
    const auto found = object.find(std::string(key));
    if (key.empty() || found == object.end() || (found->is_null() && !may_be_null)) continue;
    const std::string now = at_place(key, [&] {
      read_value(*found, field);
      return text_of(field).json;
    });
    if (given && *given != now) {
      throw InvalidArgument(
          fmt::format(R"("{}" and "{}" are the same setting, but say {} and {}; keep one)",
                      field.key, field.alias, *given, now));
    }
    given = now;
  }
  if (given) return;
  if (field.presence == Field::required)
    throw InvalidArgument(fmt::format("\"{}\" is missing", field.key));
  if (field.follows.empty()) return;
  const auto leader = std::ranges::find(fields, field.follows, &Field::key);
  if (leader == fields.end())
    throw InvalidArgument(
        fmt::format(R"("{}" follows "{}", which is no field)", field.key, field.follows));
  at_place(field.key, [&] { read_value(parse_json(text_of(*leader).json), field); });
}

}  // namespace

bool read_bool(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value == 0 || value == 1) return value == 1;
  throw InvalidArgument(shown(value) + " is not true or false");
}

void require_known_keys(const Json& object, const Keys& known) {
  for (const auto& item : object.items()) {
    if (std::ranges::find(known, item.key()) != known.end()) continue;
    if (item.key() == "pool_size")
      throw InvalidArgument("\"pool_size\" is Keras's key" + std::string(keras_advice));
    throw InvalidArgument("unknown key " + in_quotes(item.key()) + suggestion(item.key(), known));
  }
}

void read_fields(const Json& object, const Fields& fields, Keys others) {
  Keys known;
  for (const Field& field : fields) {
    known.emplace_back(field.key);
    if (!field.alias.empty()) others.emplace_back(field.alias);
  }
  known.insert(known.end(), others.begin(), others.end());
  require_known_keys(object, known);
  for (const Field& field : fields) read_field(object, field, fields);
  check_fields(fields);
}

std::string type_name(const Json& written, std::string_view supplied) {
  if (written.is_null()) return std::string(supplied);
  if (!written.is_string()) throw InvalidArgument("type: " + shown(written) + " is not a string");
  std::string name = written.get<std::string>();
  if (!supplied.empty() && lower_case(name) != lower_case(supplied)) {
    const bool is_keras = lower_case(name).find("pooling") != std::string::npos;
    throw InvalidArgument(fmt::format("its type is {}, but {} was asked for{}", in_quotes(name),
                                      in_quotes(supplied), is_keras ? keras_advice : ""));
  }
  return name;
}

void detail::from_json(std::string_view type, const Fields& fields, std::string_view json) {
  const Json object = parse_json(json);
  if (!object.is_object()) throw InvalidArgument(shown(object) + " is not a JSON object");
  type_name(object.value("type", Json()), type);
  Keys others = reserved_keys;
  others.insert(others.end(), yielding_keys.begin(), yielding_keys.end());
  at_place(type, [&] { read_fields(object, fields, others); });
}

void detail::load(std::string_view type, const Fields& fields, const std::filesystem::path& path) {
  in_file_of(FileKind::json, path,
             [&] { from_json(type, fields, read_file(path, most_json_bytes)); });
}

}  // namespace tarn::nn
