// Checks and writes configs from their tables.

#include "nn/src/config/fields.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/src/files/file.hpp"

namespace tarn::nn {
namespace {

void check_range(const Field& field, auto value) {
  const auto number = static_cast<double>(value);
  if (!std::isfinite(number))
    throw InvalidArgument(fmt::format("{} is not a finite number", value));
  if (number < field.least)
    throw InvalidArgument(
        fmt::format("{} is too small; it must be at least {}", value, field.least));
  if (number > field.most)
    throw InvalidArgument(fmt::format("{} is too large; it must be at most {}", value, field.most));
}

void check_value(const Field& field) {
  std::visit(Overloaded{[](bool*) {}, [](std::optional<bool>*) {},
                        [&](std::optional<int64_t>* number) {
                          if (*number) check_range(field, **number);
                        },
                        [&](std::optional<double>* number) {
                          if (*number) check_range(field, **number);
                        },
                        [&](Shape* list) {
                          for (const int64_t number : *list) check_range(field, number);
                        },
                        [&](std::vector<double>* list) {
                          for (const double number : *list) check_range(field, number);
                        },
                        [&](std::string* text) {
                          if (field.choices.empty() || std::ranges::count(field.choices, *text) > 0)
                            return;
                          throw InvalidArgument(in_quotes(*text) + " is not allowed" +
                                                suggestion(*text, field.choices));
                        },
                        [&](std::span<int64_t> extents) {
                          for (const int64_t extent : extents) {
                            if (extent != keep_length || !field.may_keep_length)
                              check_range(field, extent);
                          }
                        },
                        [](PaddingField member) {
                          const int64_t least =
                              std::ranges::min(member.padding->amounts(member.rank));
                          if (least < 0)
                            throw InvalidArgument(
                                fmt::format("{} is negative; it must be at least 0", least));
                        },
                        [&](auto* number) { check_range(field, *number); }},
             field.member);
}

Text text_of(PaddingField member) {
  if (member.padding->mode() != Padding::Mode::explicit_amounts) {
    const std::string_view name =
        padding_names.at(static_cast<std::size_t>(member.padding->mode()));
    return {json_string(name), std::string(name)};
  }
  std::vector<int64_t> amounts = member.padding->amounts(member.rank);
  // In 3-D Burn has only the symmetric form.
  if (member.rank == 3 && std::equal(amounts.begin(), amounts.begin() + 3, amounts.begin() + 3))
    amounts.resize(3);
  const std::string list = fmt::format("{}", fmt::join(amounts, ", "));
  return {fmt::format(R"({{"Explicit": [{}]}})", list), fmt::format("Explicit({})", list)};
}

std::string text_of(std::span<int64_t> extents) {
  // A null on its own would stand for the field's default.
  if (extents.size() == 1 && extents[0] != keep_length) return std::to_string(extents[0]);
  std::vector<std::string> items;
  for (const int64_t extent : extents)
    items.push_back(extent == keep_length ? "null" : std::to_string(extent));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

Text both(const std::string& text) { return {text, text}; }

}  // namespace

Text text_of(const Field& field) {
  return std::visit(
      Overloaded{[](std::optional<int64_t>* number) {
                   return both(*number ? std::to_string(**number) : "null");
                 },
                 [](std::optional<double>* number) {
                   return both(*number ? fmt::format("{}", **number) : "null");
                 },
                 [](std::optional<bool>* flag) {
                   return both(*flag ? fmt::format("{}", **flag) : "null");
                 },
                 [](Shape* list) { return both(to_string(*list)); },
                 [](std::vector<double>* list) {
                   return both(fmt::format("[{}]", fmt::join(*list, ", ")));
                 },
                 [](std::string* text) { return Text{json_string(*text), printable(*text)}; },
                 [](std::span<int64_t> extents) { return both(text_of(extents)); },
                 [](PaddingField member) { return text_of(member); },
                 [](auto* value) { return both(fmt::format("{}", *value)); }},
      field.member);
}

void check_fields(const Fields& fields) {
  for (const Field& field : fields) at_place(field.key, [&] { check_value(field); });
}

std::string json_members(const std::vector<Setting>& settings, std::string_view separator) {
  std::string text;
  for (const Setting& setting : settings) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : separator, json_string(setting.key),
                        setting.json);
  }
  return text;
}

std::string described(std::string_view type, std::vector<Setting> settings) {
  std::erase_if(settings, [](const Setting& setting) { return setting.is_default; });
  if (!type.empty()) settings.insert(settings.begin(), {"type", json_string(type), {}, {}});
  return "{" + json_members(settings, ", ") + "}";
}

void detail::check(std::string_view type, const Fields& fields) {
  at_place(type, [&] { check_fields(fields); });
}

std::vector<Setting> detail::settings(const Fields& fields, const Fields& defaults) {
  std::vector<Setting> result;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const Field& field = fields[i];
    Text text = text_of(field);
    const bool is_default =
        field.presence != Field::required && text.json == text_of(defaults[i]).json;
    if (field.presence == Field::when_set && is_default && field.follows.empty()) continue;
    result.push_back({std::string(field.key), std::move(text.json),
                      std::string(field.label.empty() ? field.key : field.label),
                      std::move(text.display), is_default});
  }
  return result;
}

std::string detail::to_json(const std::vector<Setting>& settings) {
  return settings.empty() ? "{}" : "{\n  " + json_members(settings, ",\n  ") + "\n}";
}

void detail::save(const std::string& json, const std::filesystem::path& path) {
  write_file(path, json + '\n');
}

}  // namespace tarn::nn
