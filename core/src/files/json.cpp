#include "core/src/files/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/src/text.hpp"
#include "tarn/error.hpp"

namespace tarn {
namespace {

/// Room for layers nested as deep as a model may have them, at two levels each.
constexpr std::size_t deepest_json = 256;

/// For the usual ways in which typed text is not JSON. `token` reaches back to the last value.
const char* advice(char found, std::string_view token) {
  if ((found == '}' || found == ']') && token.find(',') != std::string_view::npos)
    return "; if there is a trailing comma before it, remove that";
  if (found == '\'' || found == '\xe2') return "; JSON takes only straight double quotes";
  if (found == '#') return "; a comment starts with //";
  if (found == 'T' || found == 'F' || found == 'N' || found == '(')
    return "; JSON has true, false, null and [lists], and no NaN";
  return "";
}

/// Finds what the parser would let through or report obscurely.
class Checker final : public Json::json_sax_t {
 public:
  explicit Checker(std::string_view text) : text_(text) {}

  bool null() override { return value(); }
  bool boolean(bool /*unused*/) override { return value(); }
  bool number_integer(number_integer_t /*unused*/) override { return value(); }
  bool number_unsigned(number_unsigned_t /*unused*/) override { return value(); }
  bool number_float(number_float_t /*unused*/, const string_t& /*unused*/) override {
    return value();
  }
  bool string(string_t& /*unused*/) override { return value(); }
  bool binary(binary_t& /*unused*/) override { return value(); }
  bool start_object(std::size_t /*unused*/) override { return enter(); }
  bool start_array(std::size_t /*unused*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    levels_.back().key = name;
    if (levels_.back().keys.insert(name).second) return true;
    std::string place;
    for (const Level& level : levels_)
      place += "/" + (level.keys.empty() ? std::to_string(level.items - 1) : level.key);
    throw InvalidArgument(
        fmt::format("{}: the key {} is repeated; keep one", printable(place), in_quotes(name)));
  }

  bool parse_error(std::size_t position, const std::string& token,
                   const Json::exception& error) override {
    const std::string_view message = error.what();
    const std::size_t at = std::min(position, text_.size()) - 1;
    const std::string line =
        message.find(" line ") == std::string_view::npos
            ? fmt::format("line {}: ", std::ranges::count(text_.substr(0, at), '\n') + 1)
            : "";
    throw InvalidArgument(line + printable(message.substr(message.find(' ') + 1, 400)) +
                          advice(text_[at], token));
  }

 private:
  struct Level {
    std::set<std::string> keys;
    std::string key;
    int items = 0;
  };

  bool value() {
    if (!levels_.empty()) ++levels_.back().items;
    return true;
  }
  bool enter() {
    if (levels_.size() == deepest_json) {
      throw InvalidArgument(
          fmt::format("the JSON is nested deeper than the limit of {}", deepest_json));
    }
    value();
    levels_.emplace_back();
    return true;
  }
  bool leave() {
    levels_.pop_back();
    return true;
  }

  std::string_view text_;
  std::vector<Level> levels_;
};

}  // namespace

Json parse_json(std::string_view text) {
  if (std::ssize(text) > most_json_bytes) {
    throw InvalidArgument(
        fmt::format("the JSON is larger than the limit of {} MiB", most_json_bytes >> 20));
  }
  if (text.empty()) throw InvalidArgument("it is empty");
  // The parser would take a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) {
    throw InvalidArgument("it is binary or UTF-16, not JSON text; save it as UTF-8");
  }
  // The parser takes only the first byte of a locale's decimal point.
  const PlainLocale locale;
  Checker checker(text);
  Json::sax_parse(text, &checker, Json::input_format_t::json, true, true);
  return Json::parse(text, nullptr, true, true);
}

std::string shown(const Json& value) {
  constexpr std::size_t longest = 60;
  const std::string text = value.dump();
  return printable(text.size() > longest ? text.substr(0, longest) + "..." : text);
}

int64_t whole_number(const Json& value) {
  if (value.is_string())
    throw InvalidArgument(shown(value) + " is text in quotes, not a whole number");
  if (!value.is_number() || value.get<double>() != std::floor(value.get<double>())) {
    throw InvalidArgument(shown(value) + " is not a whole number");
  }
  // Past 2^53 a float may not be the number that was written.
  if (std::abs(value.get<double>()) >= (value.is_number_float() ? 0x1p53 : 0x1p63)) {
    throw InvalidArgument(shown(value) + " is too large");
  }
  return value.get<int64_t>();
}

Shape read_shape(const Json& value) {
  if (!value.is_array()) throw InvalidArgument(shown(value) + " is not a list of extents");
  Shape shape;
  for (const Json& extent : value) shape.push_back(whole_number(extent));
  shape.elements();
  return shape;
}

}  // namespace tarn
