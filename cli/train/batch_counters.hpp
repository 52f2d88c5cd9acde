#pragma once

#include <tarn/nn/model_file.hpp>

namespace tarn::cli {

/// Each norm's `num_batches_tracked`. Tarn has no use for them, but with them the final weights
/// are the whole of PyTorch's `state_dict`.
class BatchCounters {
 public:
  BatchCounters(const nn::Module& model, const std::vector<nn::ParameterGroup>& groups);

  /// Starts from the counts that these weights have.
  void start_from(const NamedTensors& weights);
  void add_to(NamedTensors& weights, int64_t steps) const;

  /// The starting counts, for a checkpoint's notes.
  std::string to_json() const;
  void start_from_json(std::string_view json);

 private:
  struct Counter {
    bool counts;
    int64_t start = 0;
  };

  void find(const nn::Module& module, const std::string& prefix);

  std::map<std::string, Counter> counters_;
};

}  // namespace tarn::cli
