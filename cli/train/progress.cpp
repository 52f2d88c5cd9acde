#include "cli/train/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

namespace tarn::cli {
namespace {

constexpr double seconds_between_draws = 0.1;
constexpr std::string_view erase_rest = "\033[K";

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

int64_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_time(double seconds) {
  const int64_t all = std::llround(std::min(seconds, 1e9));
  return all < 3600 ? fmt::format("{}:{:02}", all / 60, all % 60)
                    : fmt::format("{}:{:02}:{:02}", all / 3600, all / 60 % 60, all % 60);
}

}  // namespace

ProgressBar::ProgressBar(std::string title, int64_t batches, double later)
    : title_(std::move(title)), batches_(batches), later_(later), is_visible_(can_redraw()) {}

ProgressBar::~ProgressBar() {
  if (first_) std::cerr << '\r' << erase_rest;
}

void ProgressBar::show(int64_t done, const Tally& tally) {
  if (!is_visible_ || (first_ && since_drawn_.seconds() < seconds_between_draws)) return;
  since_drawn_.lap();
  if (!first_) std::tie(first_, first_done_) = std::pair(tally, done);
  const Tally start = done > first_done_ ? first_.value_or(tally) : Tally();
  const double seconds = std::max(tally.seconds - start.seconds, 1e-9);
  const auto timed = static_cast<double>(done > first_done_ ? done - first_done_ : done);
  const std::string figures = fmt::format(
      "{}, {:.0f} samples/s, {} left", tally.text(), (tally.samples - start.samples) / seconds,
      clock_time((static_cast<double>(batches_ - done) + later_) * seconds / timed));

  // A line that wrapped could not be redrawn.
  const int64_t room = terminal_columns() - 1;
  const int64_t width = std::clamp<int64_t>(room - std::ssize(title_ + figures) - 4, 4, 30);
  const std::string line = fmt::format("{} [{:<{}}] {}", title_,
                                       std::string(width * done / batches_, '='), width, figures);
  std::cerr << fmt::format("\r{}{}", line.substr(0, room), erase_rest);
}

}  // namespace tarn::cli
