#pragma once

#include "nn/src/model_file/blocks.hpp"

namespace tarn::nn {

/// The copies of a layer that a Repeat stands for.
class Repetition {
 public:
  explicit Repetition(Value repeat);

  int64_t times() const { return times_; }
  /// It is valid until the next call.
  Value copy(int64_t number);

 private:
  const Scope* scope_;
  Json layer_;
  /// The layer's name, in which `#` stands for the copy's number.
  Json name_;
  /// For each key that varies, its first value and its step.
  Json vary_;
  int64_t times_;
  int64_t first_;
};

}  // namespace tarn::nn
