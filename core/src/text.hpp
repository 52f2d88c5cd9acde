#pragma once

#include <clocale>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tarn {

/// For a scope, gives this thread UTF-8 and a decimal point, whatever the program's locale is.
class PlainLocale {
 public:
  PlainLocale();
  ~PlainLocale() { uselocale(users_); }
  PlainLocale(const PlainLocale&) = delete;
  PlainLocale& operator=(const PlainLocale&) = delete;

 private:
  locale_t users_;
};

/// `text` with escapes for what a terminal would obey or could not show.
std::string printable(std::string_view text);

/// Printable, and cut short if it is long.
std::string shortened(std::string_view text);

/// Likewise, in quotes: a user's text inside a message.
std::string in_quotes(std::string_view text);

/// `text` as a JSON string, in which control characters are escapes too.
std::string json_string(std::string_view text);

/// The terminal columns that printable text takes.
int display_width(std::string_view text);

std::string lower_case(std::string_view text);

/// `; did you mean "x"?` if one of `known` is close to `word`, and otherwise the whole list.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

/// Likewise, but only for a slip of the finger. Names of layers that compute different things are
/// often a letter or a digit apart: ELU and GELU, ReLU and PReLU, Conv1d and Conv2d.
std::string suggestion_for_slip(std::string_view word, const std::vector<std::string>& known);

}  // namespace tarn
