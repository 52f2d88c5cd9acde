#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tarn {

/// `text` with escapes for what a terminal would obey or could not show.
std::string printable(std::string_view text);

/// Printable, in quotes, and cut short if it is long: a user's text inside a message.
std::string in_quotes(std::string_view text);

/// `text` as a JSON string, in which control characters are escapes too.
std::string json_string(std::string_view text);

/// The terminal columns that printable text takes.
int display_width(std::string_view text);

std::string lower_case(std::string_view text);

/// `; did you mean "x"?` if one of `known` is close to `word`, and otherwise the whole list.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

}  // namespace tarn
