#pragma once

#include "backends/onednn/primitive.hpp"

namespace tarn::onednn {

/// An activation, shared between oneDNN and a loop of ours. oneDNN's ReLU, ReLU6 and sigmoid turn
/// NaN into a number, so those run after the primitive, while its output is still in the cache.
class Activator {
 public:
  explicit Activator(const Activation& activation);

  /// For a primitive that ends in the activation, after adding the old output if `accumulate`.
  Attributes attributes(bool accumulate = false) const;

  /// Whether oneDNN has a part in it.
  bool is_primitive() const { return algorithm_ != dnnl::algorithm::undef; }
  Primitive primitive(const Layout& data) const;

  /// Does whatever oneDNN does not. `x` may be `y`.
  void finish(const float* x, float* y, int64_t count) const;

 private:
  Activation activation_;
  dnnl::algorithm algorithm_ = dnnl::algorithm::undef;
  float alpha_ = 0;
};

}  // namespace tarn::onednn
