#pragma once

#include "cli/train/history.hpp"
#include "cli/train/options.hpp"

namespace tarn::cli {

/// The files that one `tarn train` writes.
class TrainOutputs {
 public:
  /// Checks their paths, so that a bad one fails before any work. Only rank 0 needs them.
  TrainOutputs(const Options& options, const TrainOptions& flags, const Ranks& ranks);

  const std::filesystem::path& checkpoint() const { return checkpoint_; }
  /// If there is a checkpoint already, this moves it aside, and says where to.
  std::optional<std::filesystem::path> keep_earlier_checkpoint() const;

  void write_curves(const History& history, std::string_view title) const;
  void write_weights(const NamedTensors& weights, const std::vector<std::string>& classes) const;

 private:
  const TrainOptions& flags_;
  std::filesystem::path checkpoint_;
};

/// A key of a checkpoint's notes. Final weights have the classes in their metadata too.
inline constexpr const char* classes_key = "classes";

/// The classes of the folder that these weights were trained on, if they say.
std::vector<std::string> stored_classes(const std::filesystem::path& weights);

}  // namespace tarn::cli
