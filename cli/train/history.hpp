#pragma once

#include <array>

#include "cli/train/tally.hpp"

namespace tarn::cli {

/// The figures of a run so far.
struct History {
  enum Column : std::uint8_t { epoch, steps, lr, loss, accuracy, val_loss, val_accuracy, seconds };
  /// One finished epoch.
  using Row = std::array<std::optional<double>, seconds + 1>;

  std::vector<Row> rows;
  /// Of the epoch after those.
  Tally current;
  double last_lr = 0;

  int64_t epochs() const;
  void finish_epoch(int64_t step_count, const std::optional<Tally>& validation);

  std::string csv() const;
  /// The curves of the loss and the accuracy.
  std::string svg(std::string_view title) const;

  /// For a checkpoint's notes.
  std::string to_json() const;
  static History from_json(std::string_view json);
};

}  // namespace tarn::cli
