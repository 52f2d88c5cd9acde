#pragma once

#include "cli/train/options.hpp"

namespace tarn::cli {

/// What data is read for.
struct DataUse {
  const nn::ModelFile& file;
  const nn::Recipe& recipe;
  const Options& options;
  int threads;
  /// Otherwise it is neither shuffled nor augmented, and no sample is left out.
  bool is_training;
  /// The classes of a folder, if they are settled already.
  std::vector<std::string> classes{};
  Ranks ranks{};
  bool sync_batch_norm = false;
};

/// Data that has been checked against the model and its loss.
class Data {
 public:
  Data(const DataPaths& paths, const DataUse& use);

  /// In the types that the model takes.
  nn::Batch next(const Device& device);

  nn::DataLoader& loader() { return *loader_; }
  /// Those among which each batch is shared.
  const Ranks& ranks() const { return ranks_; }
  /// Of every value in the arrays, which the ranks work out together.
  std::string checksum() const;
  /// Empty for arrays.
  const std::vector<std::string>& classes() const { return classes_; }
  /// What the user should know about how it is read.
  const std::vector<std::string>& remarks() const { return remarks_; }

 private:
  std::shared_ptr<const nn::Dataset> read_folder(const DataPaths& paths, const DataUse& use);
  std::shared_ptr<const nn::Dataset> read_arrays(const DataPaths& paths, const DataUse& use);

  Ranks ranks_;
  std::unique_ptr<nn::DataLoader> loader_;
  Tensors arrays_;
  std::vector<DType> input_types_;
  std::vector<std::string> classes_;
  std::vector<std::string> remarks_;
};

}  // namespace tarn::cli
