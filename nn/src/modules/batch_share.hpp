#pragma once

// While a step is traced on one of several ranks, losses, batch norm and dropout learn from this
// that they see only a share of the batch.

#include "tarn/ranks.hpp"
#include "tarn/tensor.hpp"

namespace tarn {
class Link;
}

namespace tarn::nn {

/// For a scope, says how the batch that this thread traces is divided.
class BatchShare {
 public:
  struct Facts {
    Ranks ranks{};
    /// Null if the graph will not run.
    Link* link = nullptr;
    /// How many samples are traced. For an empty share they are stand-ins, which add nothing to any
    /// sum, so that only the sums are left of the model.
    int64_t samples = 0;
    bool is_empty = false;
    /// Whether no lower rank has samples.
    bool is_first = false;
    /// Whether all the shares together have one sample.
    bool is_one_sample = false;
    bool syncs_batch_norm = false;
    /// Traced i64 numbers: the samples of the lower ranks, and those of all.
    Tensor before{};
    Tensor total{};
  };

  explicit BatchShare(Facts given);
  ~BatchShare();
  BatchShare(const BatchShare&) = delete;
  BatchShare& operator=(const BatchShare&) = delete;

  /// Null for a process alone.
  static const BatchShare* current();

  /// Each value added up over the ranks, in one message. They are all f32, or all f64.
  Tensors sum(const Tensors& values) const;
  /// Likewise, with results of these types, whose formats say how the message is laid out.
  Tensors sum(const Tensors& values, const std::vector<TensorType>& types) const;
  /// The values of the lowest rank that has samples.
  Tensors from_first(const Tensors& values) const;

  const Facts facts;

 private:
  Tensors traced_sum(const Tensors& values, const std::vector<TensorType>& types,
                     bool gives_zeros) const;

  mutable int64_t sums_ = 0;
  const BatchShare* outer_;
};

}  // namespace tarn::nn
