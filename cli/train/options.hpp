#pragma once

#include <tarn/nn/model_file.hpp>

#include "cli/commands.hpp"

namespace tarn::cli {

/// One folder of pictures, or arrays for the model's inputs and for its outputs.
struct DataPaths {
  std::vector<std::string> data;
  std::vector<std::string> labels;
};

/// What `tarn train` and `tarn score` take besides the options of every command.
struct TrainOptions {
  DataPaths data;
  DataPaths validation;
  int threads = 0;
  bool nondeterministic = false;

  std::string output;
  std::string checkpoint;
  double checkpoint_seconds = 600;
  bool resume = false;
  std::string log;
  std::string plot;
  bool sync_batch_norm = false;
  RankOptions rank_options;

  // These override the recipe.
  std::optional<int64_t> epochs;
  std::optional<int64_t> batch;
  std::optional<int64_t> seed;
  std::optional<int64_t> accumulate;
  std::string optimizer;
  std::vector<std::string> frozen;
  std::optional<double> lr;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::optional<double> clip_norm;
  bool no_shuffle = false;
  bool drop_last = false;
};

/// The file's recipe, or the default one, with the flags' changes.
nn::Recipe recipe_for(const nn::ModelFile& file, const TrainOptions& flags, int ranks = 1);

void train(const Options& options, const TrainOptions& flags);
void score(const Options& options, const TrainOptions& flags);

}  // namespace tarn::cli
