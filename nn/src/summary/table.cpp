#include "nn/src/summary/table.hpp"

#include <algorithm>

#include "core/src/text.hpp"

namespace tarn::nn {

void Table::drop_empty_columns() {
  for (auto i = std::ssize(columns) - 1; i >= 0; --i) {
    if (!std::ranges::all_of(lines, [&](const Line& line) { return line.cells[i].empty(); }))
      continue;
    columns.erase(columns.begin() + i);
    for (Line& line : lines) line.cells.erase(line.cells.begin() + i);
  }
}

std::string Table::aligned(bool colour) const {
  Line head{.cells = {}, .look = "1"};
  Line rule{.cells = {}, .look = "2"};
  std::vector<int> widths;
  for (const Column& column : columns) {
    int width = display_width(column.title);
    for (const Line& line : lines)
      width = std::max(width, display_width(line.cells[widths.size()]));
    widths.push_back(width);
    head.cells.push_back(column.title);
    rule.cells.emplace_back(width, '-');
  }

  std::string out;
  const auto print = [&](const Line& line) {
    std::string text;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const std::string gap(widths[i] - display_width(line.cells[i]), ' ');
      text += (columns[i].right_aligned ? gap + line.cells[i] : line.cells[i] + gap) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    out +=
        (colour && !line.look.empty() ? "\x1b[" + line.look + "m" + text + "\x1b[0m" : text) + '\n';
  };
  print(head);
  print(rule);
  std::ranges::for_each(lines, print);
  return out;
}

std::string Table::markdown() const {
  std::string out = "|";
  for (const Column& column : columns) out += " " + column.title + " |";
  out += "\n|";
  for (const Column& column : columns) out += column.right_aligned ? " ---: |" : " --- |";
  for (const Line& line : lines) {
    out += "\n|";
    for (const std::string& cell : line.cells) out += " " + markdown_text(cell) + " |";
  }
  return out + '\n';
}

std::string markdown_text(std::string_view text) {
  const auto is_word = [&](std::size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  // Plain brackets are no link, and an underscore inside a word is no emphasis.
  const bool has_link = text.find("](") != std::string_view::npos;
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '<' || letter == '>' || letter == '&') {
      out += letter == '<' ? "&lt;" : letter == '>' ? "&gt;" : "&amp;";
      continue;
    }
    const bool is_markup = std::string_view("\\|`*~$").find(letter) != std::string_view::npos ||
                           ((letter == '[' || letter == ']') && has_link) ||
                           (letter == '_' && !(is_word(i - 1) && is_word(i + 1)));
    if (is_markup) out += '\\';
    out += letter;
  }
  return out;
}

}  // namespace tarn::nn
