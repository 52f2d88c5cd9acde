#pragma once

// Modules are const while they run. What varies from call to call reaches them through these.

#include <unordered_map>
#include <unordered_set>

#include "tarn/nn/module.hpp"

namespace tarn::nn {

using Parameters = std::vector<std::pair<std::string, const Parameter*>>;

/// For a scope, gives a model's parameters other values on this thread, and sets its mode.
class Bindings {
 public:
  /// There is a value for each parameter. With a `key` for random numbers, the model is in
  /// training.
  Bindings(const Parameters& parameters, const Tensors& values, Tensor key = {});
  ~Bindings();
  Bindings(const Bindings&) = delete;
  Bindings& operator=(const Bindings&) = delete;

  /// Keeps a statistic as it is. A layer that has one such runs as it does outside training.
  void freeze(const Parameter& statistic) { frozen_.insert(&statistic); }

  /// What `Module::parameter` gives now.
  static const Tensor& value_of(const Parameter& parameter);
  static void update(const Parameter& parameter, const Tensor& value);
  static bool is_training();
  /// A key that this call has not used yet, for so many draws. Where ranks share the batch, each
  /// one's draws go on from those of the rank before, as they would in one process.
  static Tensor next_key(int64_t draws);

  /// The values of the parameters that are not learned, after any updates.
  Tensors statistics(const Parameters& parameters) const;

 private:
  std::unordered_map<const Parameter*, Tensor> values_;
  std::unordered_set<const Parameter*> frozen_;
  Tensor key_;
  std::uint64_t keys_ = 0;
  Bindings* outer_;
};

/// That of its first parameter which is not kept in f32, and f32 if it has none at all.
DType type_of_weights(const Module& model);
/// The parameters' values, with the statistics of `training` if there is one.
Tensors current_values(const Parameters& parameters, const Training* training);
Tensor key_of(const Training& training, const Device& device);
/// After a call, which gave these statistics.
void advance(Training& training, const Parameters& parameters, const Tensors& statistics);

}  // namespace tarn::nn
