#pragma once

// Max pooling whose windows lie at uneven, random steps. docs/pooling.md defines its results.

#include "tarn/nn/functions.hpp"
#include "tarn/nn/module.hpp"

namespace tarn::nn {

template <int Rank>
class FractionalMaxPool;

template <int Rank>
struct FractionalMaxPoolConfig {
  Extents<Rank> kernel_size{};
  /// Give one of these two, with one value or with one for each spatial axis.
  Shape output_size{};
  std::vector<double> output_ratio{};
  bool return_indices = false;

  static std::string type() { return "FractionalMaxPool" + std::to_string(Rank) + "d"; }
  Fields fields();
  /// The values, and with `return_indices` the indices. `samples` is PyTorch's `_random_samples`,
  /// `[..., Rank]`, and broadcasts over x's leading axes. If it is undefined, the samples are drawn
  /// in training, and are otherwise 0.5.
  Tensors apply(const Tensor& x, const Tensor& samples) const;
  TARN_CONFIG(FractionalMaxPoolConfig, FractionalMaxPool<Rank>)
};

/// Its inputs are x, and optionally the samples.
template <int Rank>
class FractionalMaxPool final : public Layer<FractionalMaxPoolConfig<Rank>, MultiModule> {
 public:
  explicit FractionalMaxPool(const FractionalMaxPoolConfig<Rank>& config);

  std::vector<std::string> input_names() const override { return {"input", "samples"}; }
  std::vector<std::string> output_names() const override;

 private:
  Tensors compute_all(const Tensors& inputs) const override;
};

/// `fractional_max_pool2d(x, {.kernel_size = 2, .output_ratio = {0.7}})`.
template <int Rank>
struct FractionalPoolFunction {
  Tensor operator()(const Tensor& x, const FractionalMaxPoolConfig<Rank>& config,
                    const Tensor& samples = {}) const {
    return config.apply(x, samples)[0];
  }

  WithIndices with_indices(const Tensor& x, FractionalMaxPoolConfig<Rank> config,
                           const Tensor& samples = {}) const {
    config.return_indices = true;
    const Tensors both = config.apply(x, samples);
    return {both[0], both[1]};
  }
};

using FractionalMaxPool2dConfig = FractionalMaxPoolConfig<2>;
using FractionalMaxPool3dConfig = FractionalMaxPoolConfig<3>;
using FractionalMaxPool2d = FractionalMaxPool<2>;
using FractionalMaxPool3d = FractionalMaxPool<3>;

inline constexpr FractionalPoolFunction<2> fractional_max_pool2d;
inline constexpr FractionalPoolFunction<3> fractional_max_pool3d;

}  // namespace tarn::nn
