#include "core/src/text.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cwchar>
#include <numeric>

namespace tarn {
namespace {

/// Calls `visit(bytes, code, columns)` for each character. A byte that is not UTF-8 has code -1,
/// and a control character has -1 columns.
void each_character(std::string_view text, auto visit) {
  const PlainLocale locale;
  while (!text.empty()) {
    wchar_t code = 0;
    std::mbstate_t state{};
    const std::size_t read = std::mbrtowc(&code, text.data(), text.size(), &state);
    const bool valid = read <= text.size();
    const std::size_t length = valid ? std::max<std::size_t>(read, 1) : 1;
    visit(text.substr(0, length), valid ? static_cast<int>(code) : -1,
          valid && code != 0 ? wcwidth(code) : -1);
    text.remove_prefix(length);
  }
}

bool reorders_text(int code) {
  return (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

bool is_slip(std::string typed, std::string wanted) {
  const auto digits = [](std::string text) {
    std::erase_if(text, [](char letter) { return letter < '0' || letter > '9'; });
    return text;
  };
  for (std::string* text : {&typed, &wanted}) {
    std::erase_if(*text,
                  [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
    if (text->starts_with("nn.")) text->erase(0, 3);
    if (text->ends_with("config")) text->resize(text->size() - 6);
  }
  if (typed.empty() || wanted.empty() || typed[0] != wanted[0] || digits(typed) != digits(wanted))
    return false;
  const std::size_t distance = edit_distance(typed, wanted);
  constexpr std::size_t shortest_distinct = 6;
  return distance <= (wanted.size() >= shortest_distinct ? 1 : 0) ||
         (distance == 2 && std::ranges::is_permutation(typed, wanted));
}

std::string use_one_of(const std::vector<std::string>& known) {
  return printable(fmt::format("; use one of {}", fmt::join(known, ", ")));
}

}  // namespace

PlainLocale::PlainLocale() {
  static auto* const plain = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  users_ = uselocale(plain);
}

std::string printable(std::string_view text) {
  std::string result;
  each_character(text, [&](std::string_view bytes, int code, int columns) {
    if (code < 0) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    } else if (columns < 0 || reorders_text(code)) {
      result += fmt::format("\\u{:04x}", code);
    } else {
      result += bytes;
    }
  });
  return result;
}

std::string shortened(std::string_view text) {
  constexpr std::size_t longest = 200;
  return printable(text.substr(0, longest)) + (text.size() > longest ? "..." : "");
}

std::string in_quotes(std::string_view text) { return '"' + shortened(text) + '"'; }

std::string json_string(std::string_view text) {
  std::string result = "\"";
  each_character(text, [&](std::string_view bytes, int code, int columns) {
    if (code < 0 || (code <= 0xffff && (columns < 0 || reorders_text(code)))) {
      result += fmt::format("\\u{:04x}", code < 0 ? 0xfffd : code);
      return;
    }
    if (code == '"' || code == '\\') result += '\\';
    result += bytes;
  });
  return result + '"';
}

int display_width(std::string_view text) {
  int width = 0;
  each_character(text, [&](std::string_view, int, int columns) { width += std::max(columns, 0); });
  return width;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  if (known.empty()) return "; there are none here";
  const std::string typed = lower_case(word.substr(0, 64));
  const auto distance = [&](const std::string& candidate) {
    const std::string wanted = lower_case(std::string_view(candidate).substr(0, 64));
    const bool is_part = typed.size() >= 3 && wanted.find(typed) != std::string::npos;
    return std::min<std::size_t>(edit_distance(typed, wanted), is_part ? 2 : 64);
  };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) <= std::max<std::size_t>(2, typed.size() / 3)) {
    return fmt::format("; did you mean {}?", in_quotes(nearest));
  }
  return use_one_of(known);
}

std::string suggestion_for_slip(std::string_view word, const std::vector<std::string>& known) {
  for (const std::string& candidate : known) {
    if (is_slip(lower_case(word.substr(0, 64)),
                lower_case(std::string_view(candidate).substr(0, 64))))
      return fmt::format("; did you mean {}?", in_quotes(candidate));
  }
  return use_one_of(known);
}

}  // namespace tarn
