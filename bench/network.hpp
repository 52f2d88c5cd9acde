#pragma once

#include <tarn/nn/compile.hpp>

namespace tarn::bench {

struct NetworkOptions {
  std::string model;
  /// By default 1, or the one that the model is fixed to.
  std::optional<int64_t> batch;
  /// Of each input, without the batch. By default it is the file's.
  std::vector<int64_t> sample_shape;
  nn::CompileOptions compile;
  /// Trains as one of several ranks would, with buckets of gradients, but alone.
  bool as_rank = false;
};

/// These print a line of JSON with the median time of a call. Each call's result is waited for.
void time_forward(const NetworkOptions& options, const Device& device, DType dtype);
/// Forward, cross-entropy, backward, and SGD with momentum and weight decay.
void time_training(const NetworkOptions& options, const Device& device, DType dtype);

}  // namespace tarn::bench
