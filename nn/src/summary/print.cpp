#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

#include "core/src/text.hpp"
#include "nn/src/summary/table.hpp"
#include "tarn/nn/summary.hpp"

namespace tarn::nn {
namespace {

using Row = Summary::Row;

struct Total {
  std::string_view title;
  std::string_view key;
  int64_t value;
  std::string_view rule;
};

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  return text;
}

/// Each with a comma in front.
std::string further(const std::vector<Shape>& shapes) {
  std::string text;
  for (const Shape& shape : shapes) text += ", " + to_string(shape);
  return text;
}

std::array<Total, 4> totals(const std::vector<Row>& rows) {
  int64_t bytes = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const bool is_leaf = i + 1 == rows.size() || rows[i + 1].depth <= rows[i].depth;
    if (is_leaf) bytes = checked_add(bytes, rows[i].output_bytes);
  }
  return {{{"Parameters", "parameters", rows[0].parameters,
            "learned values, without batch norm's running statistics"},
           {"Multiply-adds", "multiply_adds", rows[0].multiply_adds,
            "of convolutions and matrix products, without biases"},
           {"Pooling work", "pooling_work", rows[0].pooling_work,
            "outputs times the cells of a window, at most the input's"},
           {"Output bytes", "output_bytes", bytes,
            "of all layers without children, as if none were fused or freed"}}};
}

/// The rows down to `depth`, and those on the way to a failure.
std::vector<const Row*> visible(const std::vector<Row>& rows, int depth) {
  std::vector<const Row*> kept;
  for (const Row& row : rows) {
    if (row.depth <= std::max(depth, 0) || !row.output) kept.push_back(&row);
  }
  return kept;
}

/// The branches in front of each row's name.
std::vector<std::string> tree_lines(const std::vector<const Row*>& rows) {
  std::vector<std::string> lines(rows.size());
  // From the bottom up: whether a later row continues each level.
  std::vector<bool> continues;
  for (auto i = std::ssize(rows) - 1; i > 0; --i) {
    const int depth = rows[i]->depth;
    continues.resize(depth + 1);
    for (int level = 1; level < depth; ++level) lines[i] += continues[level] ? "│ " : "  ";
    lines[i] += continues[depth] ? "├ " : "└ ";
    continues[depth] = true;
  }
  return lines;
}

Table table_of(const std::vector<const Row*>& rows, bool as_tree) {
  Table table{{{"Layer"},
               {"Type"},
               {"Output shape"},
               {"Parameters", true},
               {"Multiply-adds", true},
               {"Pooling work", true},
               {"Output bytes", true},
               {"Receptive field", true},
               {"Microseconds", true},
               {"Kernel"},
               {"Settings"}}};
  const std::vector<std::string> branches = tree_lines(rows);
  const auto unless_zero = [](int64_t number) { return number == 0 ? "" : with_commas(number); };
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Row& row = *rows[i];
    const bool has_children = i + 1 < rows.size() && rows[i + 1]->depth > row.depth;
    const std::string name = printable(row.depth == 0 && row.name.empty() ? "(model)"
                                       : as_tree || row.depth == 0        ? row.name
                                                                          : row.path);
    table.lines.push_back(
        {{(as_tree ? branches[i] : "") + name, printable(row.type),
          row.output   ? to_string(*row.output) + further(row.more_outputs)
          : row.failed ? "FAILS"
                       : "",
          unless_zero(row.parameters), unless_zero(row.multiply_adds),
          unless_zero(row.pooling_work), row.output ? with_commas(row.output_bytes) : "",
          fmt::format("{}", fmt::join(row.receptive_field, "x")),
          row.microseconds ? fmt::format("{:.1f}", *row.microseconds) : "", printable(row.kernel),
          printable(row.settings)},
         row.failed     ? "1;31"
         : has_children ? "36"
                        : ""});
  }
  table.drop_empty_columns();
  return table;
}

std::string row_json(const Row& row) {
  const auto list = [](const Shape& shape) { return shape.empty() ? "null" : to_string(shape); };
  std::string text = fmt::format(
      R"({{"name": {}, "path": {}, "type": {}, "depth": {}, "settings": {}, "output_shape": {}, "parameters": {}, )"
      R"("multiply_adds": {}, "pooling_work": {}, "output_bytes": {}, "receptive_field": {})",
      json_string(row.name), json_string(row.path), json_string(row.type), row.depth,
      json_string(row.settings), row.output ? to_string(*row.output) : "null", row.parameters,
      row.multiply_adds, row.pooling_work, row.output_bytes, list(row.receptive_field));
  if (row.output && !row.more_outputs.empty())
    text += R"(, "output_shapes": [)" + to_string(*row.output) + further(row.more_outputs) + "]";
  if (!row.kernel.empty()) text += R"(, "kernel": )" + json_string(row.kernel);
  if (row.microseconds) text += fmt::format(R"(, "microseconds": {:.3f})", *row.microseconds);
  return text + (row.failed ? R"(, "failed": true})" : "}");
}

std::string as_json(const Summary& summary, const std::vector<const Row*>& rows) {
  std::vector<std::string> layers;
  layers.reserve(rows.size());
  for (const Row* row : rows) layers.push_back(row_json(*row));
  std::vector<std::string> sums;
  for (const Total& total : totals(summary.rows))
    sums.push_back(fmt::format(R"("{}": {})", total.key, total.value));
  const std::optional<Shape>& output = summary.rows[0].output;
  return fmt::format(
      "{{\n  \"input_shape\": {},\n  \"dtype\": \"{}\",\n  \"output_shape\": {},\n  \"layers\": "
      "[\n    {}\n  ],\n  {}\n}}\n",
      to_string(summary.input.shape), to_string(summary.input.dtype),
      output ? to_string(*output) : "null", fmt::join(layers, ",\n    "),
      summary.error.empty() ? fmt::format(R"("totals": {{{}}})", fmt::join(sums, ", "))
                            : R"("error": )" + json_string(summary.error));
}

}  // namespace

std::string Summary::to_string(const Style& style) const {
  if (rows.empty()) return "";
  const std::vector<const Row*> shown = visible(rows, style.depth);
  if (style.format == Format::json) return as_json(*this, shown);

  const bool markdown = style.format == Format::markdown;
  const Table table = table_of(shown, !markdown);
  std::string out = (markdown ? table.markdown() : table.aligned(style.colour)) + '\n';
  const auto note = [&](const std::string& text) {
    out += (markdown ? "- " + markdown_text(text) : text) + '\n';
  };
  note(fmt::format("Input: {} {}", tarn::to_string(input.shape), tarn::to_string(input.dtype)));
  for (const TensorType& more : more_inputs)
    note(fmt::format("Input: {} {}", tarn::to_string(more.shape), tarn::to_string(more.dtype)));
  if (!error.empty()) {
    note("Stopped at " + printable(error));
    return out;
  }
  for (const Total& total : totals(rows))
    note(fmt::format("{}: {} ({})", total.title, with_commas(total.value), total.rule));
  if (std::ranges::any_of(rows, [](const Row& row) { return !row.kernel.empty(); })) {
    note("A layer without a kernel is fused into another, or has nothing to do.");
  }
  return out;
}

std::ostream& operator<<(std::ostream& out, const Summary& summary) {
  return out << summary.to_string({});
}

}  // namespace tarn::nn
