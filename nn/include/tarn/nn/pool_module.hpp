#pragma once

#include "tarn/nn/functions.hpp"
#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// What all pooling modules share. Each maps `[..., spatial axes]` to `[..., pooled axes]`.
class PoolModule : public Module {
 public:
  /// How many trailing axes it pools.
  virtual int rank() const = 0;
  /// The geometry for one input shape, with the padding as amounts per side.
  virtual Pooling resolve(const Shape& input) const = 0;

  /// Whether `forward_all` gives the indices too. `forward` gives only the values.
  virtual bool returns_indices() const { return false; }
  std::vector<std::string> output_names() const override;

  /// For max and min pooling. `index_type` is i64 or i32.
  WithIndices forward_with_indices(const Tensor& x, DType index_type = DType::i64) const;

 private:
  Tensor compute(const Tensor& x) const final;
  Tensors compute_all(const Tensors& inputs) const final;
  Tensor compute_and_save(const Tensor& x, Saved& saved) const final;
};

template <class ConfigType>
class PoolLayer final : public Layer<ConfigType, PoolModule> {
 public:
  explicit PoolLayer(ConfigType config)
      : Layer<ConfigType, PoolModule>(settled(std::move(config))) {}

  int rank() const override { return ConfigType::rank; }
  Pooling resolve(const Shape& input) const override { return this->config().resolve(input); }
  bool returns_indices() const override {
    if constexpr (requires { this->config().return_indices; }) return this->config().return_indices;
    return false;
  }

 private:
  static ConfigType settled(ConfigType config) {
    if constexpr (requires { config.strides.for_kernel(config.kernel_size); })
      config.strides = config.strides.for_kernel(config.kernel_size);
    return config;
  }
};

/// Pooling without a module: `max_pool2d(x, {.kernel_size = 3})`.
template <class ConfigType>
struct PoolFunction {
  Tensor operator()(const Tensor& x, const ConfigType& config = {}) const {
    return pool(x, config.resolve(x.shape()));
  }

  WithIndices with_indices(const Tensor& x, const ConfigType& config = {},
                           DType index_type = DType::i64) const {
    return pool_with_indices(x, config.resolve(x.shape()), index_type);
  }
};

}  // namespace tarn::nn
