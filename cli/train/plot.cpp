// A run's curves as an SVG picture, with a panel for the loss and one for the accuracy.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/train/history.hpp"
#include "core/src/text.hpp"

namespace tarn::cli {
namespace {

constexpr int panel_width = 440;
constexpr int height = 340;
// The edges of a panel's plotting area.
constexpr double left = 64, right = 420, top = 64, bottom = 292;

struct Curve {
  const char* name;
  const char* colour;
  /// Epochs and values.
  std::vector<std::pair<double, double>> points{};
};

/// An axis that ends on round numbers.
struct Scale {
  Scale(double least, double most, double smallest_step) {
    const double size = std::max(std::abs(most), 1e-30);
    const double rough = std::max({(most - least) / 5, size * 1e-4, smallest_step});
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    step = unit * (rough <= unit ? 1 : rough <= 2 * unit ? 2 : rough <= 5 * unit ? 5 : 10);
    first = std::floor(least / step) * step;
    count = std::max(1, static_cast<int>(std::ceil((most - first) / step - 1e-9)));
  }

  double tick(int i) const { return first + i * step; }
  double between(double value, double from, double to) const {
    return from + (to - from) * (value - first) / (count * step);
  }

  double first, step;
  int count;
};

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : shortened(text)) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&';
    result += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return result;
}

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  std::string_view colour = "#333") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                     "\n",
                     x, y, anchor, colour, escaped(text));
}

std::string axes(const Scale& across, const Scale& up) {
  std::string svg = label((left + right) / 2, bottom + 36, "middle", "epoch");
  for (int i = 0; i <= across.count; ++i) {
    svg += label(across.between(across.tick(i), left, right), bottom + 18, "middle",
                 fmt::format("{:g}", across.tick(i)));
  }
  for (int i = 0; i <= up.count; ++i) {
    const double y = up.between(up.tick(i), bottom, top);
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)", left, y, right) +
           label(left - 8, y + 4, "end", fmt::format("{:g}", up.tick(i)));
  }
  return svg;
}

/// Empty if neither column has a finite value.
std::string panel(const History& history, std::string_view title, History::Column training,
                  History::Column validation, double factor) {
  std::array curves{Curve{"training", "#0072b2"}, Curve{"validation", "#d55e00"}};
  std::vector<double> values;
  for (const History::Row& row : history.rows) {
    for (const int i : {0, 1}) {
      const double value = factor * row[i == 0 ? training : validation].value_or(NAN);
      if (std::isfinite(value))
        curves[i].points.emplace_back(row[History::epoch].value_or(0), values.emplace_back(value));
    }
  }
  if (values.empty()) return "";
  const Scale across(1, static_cast<double>(history.epochs()), 1);
  const Scale up(std::ranges::min(values), std::ranges::max(values), 0);

  std::string svg = label(left, top - 14, "start", title) + axes(across, up);
  double legend_x = right - 80;
  for (const auto& [name, colour, points] : curves) {
    if (points.empty()) continue;
    std::string line;
    for (const auto& [epoch, value] : points) {
      const double x = across.between(epoch, left, right);
      const double y = up.between(value, bottom, top);
      line += fmt::format("{:.1f},{:.1f} ", x, y);
      if (points.size() <= 50)
        svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"/>)", x, y, colour);
    }
    svg += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2"/>)", line,
                       colour) +
           label(legend_x, top - 14, "end", name, colour);
    legend_x = right;
  }
  return svg;
}

}  // namespace

std::string History::svg(std::string_view title) const {
  const std::string losses = panel(*this, "Loss", loss, val_loss, 1);
  const std::string accuracies = panel(*this, "Accuracy in %", accuracy, val_accuracy, 100);
  const int width = accuracies.empty() ? panel_width : 2 * panel_width;
  return fmt::format(
      R"svg(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}"
  font-family="sans-serif" font-size="12">
<rect width="{0}" height="{1}" fill="white"/>
<g font-size="15" font-weight="bold">{2}</g>
{3}<g transform="translate({4})">
{5}</g>
</svg>
)svg",
      width, height, label(left, 26, "start", title), losses, panel_width, accuracies);
}

}  // namespace tarn::cli
