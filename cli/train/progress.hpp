#pragma once

#include <chrono>

#include "cli/train/tally.hpp"

namespace tarn::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  /// Also starts again.
  double lap() {
    const double elapsed = seconds();
    start_ = Clock::now();
    return elapsed;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

/// A line on a terminal that is redrawn as batches are done, and erased at the end of its scope.
/// Anywhere else it prints nothing.
class ProgressBar {
 public:
  /// `later` is the number of batches that follow its own, for the time that is left.
  ProgressBar(std::string title, int64_t batches, double later = 0);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(int64_t done, const Tally& tally);

 private:
  std::string title_;
  int64_t batches_;
  double later_;
  bool is_visible_;
  Stopwatch since_drawn_;
  /// The first batch may have included compiling, so the speed is measured from its end.
  std::optional<Tally> first_;
  int64_t first_done_ = 0;
};

}  // namespace tarn::cli
