#pragma once

// Generalised-mean pooling, with a learned exponent. docs/pooling.md defines its results.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

template <int Rank>
class GeMPool;

template <int Rank>
struct GeMPoolConfig {
  /// What the module's parameter `p` starts at.
  double p = 3;
  double eps = 1e-6;
  /// An extent may be `keep_length`.
  Extents<Rank> output_size = 1;

  static std::string type() { return "GeMPool" + std::to_string(Rank) + "d"; }
  Fields fields();
  /// `exponent` holds one number. If it is undefined, that is `p`.
  Tensor apply(const Tensor& x, const Tensor& exponent) const;
  TARN_CONFIG(GeMPoolConfig, GeMPool<Rank>)
};

/// Its parameter `p` has the shape `[1]`, and a value from the start, so it runs without weights.
template <int Rank>
class GeMPool final : public Layer<GeMPoolConfig<Rank>> {
 public:
  explicit GeMPool(const GeMPoolConfig<Rank>& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

using GeMPool1dConfig = GeMPoolConfig<1>;
using GeMPool2dConfig = GeMPoolConfig<2>;
using GeMPool3dConfig = GeMPoolConfig<3>;
using GeMPool1d = GeMPool<1>;
using GeMPool2d = GeMPool<2>;
using GeMPool3d = GeMPool<3>;

inline Tensor gem_pool1d(const Tensor& x, const GeMPool1dConfig& config = {},
                         const Tensor& exponent = {}) {
  return config.apply(x, exponent);
}
inline Tensor gem_pool2d(const Tensor& x, const GeMPool2dConfig& config = {},
                         const Tensor& exponent = {}) {
  return config.apply(x, exponent);
}
inline Tensor gem_pool3d(const Tensor& x, const GeMPool3dConfig& config = {},
                         const Tensor& exponent = {}) {
  return config.apply(x, exponent);
}

}  // namespace tarn::nn
