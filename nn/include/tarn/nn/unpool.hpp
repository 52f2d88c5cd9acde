#pragma once

// The partial inverse of max pooling. docs/pooling.md defines its results.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

template <int Rank>
class MaxUnpool;

/// Its windows are those of the pooling that gave the indices.
template <int Rank>
struct MaxUnpoolConfig {
  Extents<Rank> kernel_size{};
  Strides<Rank> strides = Strides<Rank>::following(kernel_size);
  Padding padding{};
  /// One length, one for each spatial axis, or a whole shape. By default, what the windows cover.
  Shape output_size{};

  static std::string type() { return "MaxUnpool" + std::to_string(Rank) + "d"; }
  Fields fields();
  /// Zeros, with each value at its index in its plane. The indices are i64 or i32.
  Tensor apply(const Tensor& x, const Tensor& indices) const;
  TARN_CONFIG(MaxUnpoolConfig, MaxUnpool<Rank>)
};

/// Its inputs are the values, their indices, and optionally a tensor whose shape is `output_size`.
template <int Rank>
class MaxUnpool final : public Layer<MaxUnpoolConfig<Rank>, MultiModule> {
 public:
  using Layer<MaxUnpoolConfig<Rank>, MultiModule>::Layer;
  using Module::forward;

  /// An `output_size` replaces the config's.
  Tensor forward(const Tensor& x, const Tensor& indices, const Shape& output_size = {}) const;

  std::vector<std::string> input_names() const override { return {"input", "indices", "like"}; }

 private:
  Tensors compute_all(const Tensors& inputs) const override;
  Tensor unpooled(const Tensor& x, const Tensor& indices, const Shape& output_size) const;
};

using MaxUnpool1dConfig = MaxUnpoolConfig<1>;
using MaxUnpool2dConfig = MaxUnpoolConfig<2>;
using MaxUnpool3dConfig = MaxUnpoolConfig<3>;
using MaxUnpool1d = MaxUnpool<1>;
using MaxUnpool2d = MaxUnpool<2>;
using MaxUnpool3d = MaxUnpool<3>;

inline Tensor max_unpool1d(const Tensor& x, const Tensor& indices,
                           const MaxUnpool1dConfig& config) {
  return config.apply(x, indices);
}
inline Tensor max_unpool2d(const Tensor& x, const Tensor& indices,
                           const MaxUnpool2dConfig& config) {
  return config.apply(x, indices);
}
inline Tensor max_unpool3d(const Tensor& x, const Tensor& indices,
                           const MaxUnpool3dConfig& config) {
  return config.apply(x, indices);
}

}  // namespace tarn::nn
