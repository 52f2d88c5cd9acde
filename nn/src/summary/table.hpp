#pragma once

#include <string>
#include <vector>

namespace tarn::nn {

/// Cells of printable text, set out for a terminal or as Markdown.
struct Table {
  struct Column {
    std::string title;
    bool right_aligned = false;
  };
  struct Line {
    std::vector<std::string> cells;
    /// A terminal's code for the line's look, such as "1" for bold; empty for plain.
    std::string look{};
  };

  std::vector<Column> columns;
  std::vector<Line> lines{};

  void drop_empty_columns();
  std::string aligned(bool colour) const;
  std::string markdown() const;
};

/// Escapes whatever Markdown would take for markup.
std::string markdown_text(std::string_view text);

}  // namespace tarn::nn
