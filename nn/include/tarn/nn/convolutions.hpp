#pragma once

// Convolutions, with PyTorch's fields, defaults and parameters.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

template <int Rank>
class Conv;

template <int Rank>
struct ConvConfig {
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  Extents<Rank> kernel_size{};
  Extents<Rank> stride = 1;
  Padding padding{};
  Extents<Rank> dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  /// "zeros", "reflect", "replicate" or "circular".
  std::string padding_mode = "zeros";

  static std::string type() { return "Conv" + std::to_string(Rank) + "d"; }
  Fields fields();
  TARN_CONFIG(ConvConfig, Conv<Rank>)
};

/// `[N, in_channels, ...]` to `[N, out_channels, ...]`.
template <int Rank>
class Conv final : public Layer<ConvConfig<Rank>> {
 public:
  explicit Conv(const ConvConfig<Rank>& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

template <int Rank>
class ConvTranspose;

template <int Rank>
struct ConvTransposeConfig {
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  Extents<Rank> kernel_size{};
  Extents<Rank> stride = 1;
  Extents<Rank> padding = 0;
  Extents<Rank> output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Extents<Rank> dilation = 1;
  std::string padding_mode = "zeros";

  static std::string type() { return "ConvTranspose" + std::to_string(Rank) + "d"; }
  Fields fields();
  TARN_CONFIG(ConvTransposeConfig, ConvTranspose<Rank>)
};

/// The transpose of a convolution, which makes its input larger.
template <int Rank>
class ConvTranspose final : public Layer<ConvTransposeConfig<Rank>> {
 public:
  explicit ConvTranspose(const ConvTransposeConfig<Rank>& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

using Conv1dConfig = ConvConfig<1>;
using Conv2dConfig = ConvConfig<2>;
using Conv3dConfig = ConvConfig<3>;
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

using ConvTranspose1dConfig = ConvTransposeConfig<1>;
using ConvTranspose2dConfig = ConvTransposeConfig<2>;
using ConvTranspose3dConfig = ConvTransposeConfig<3>;
using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

}  // namespace tarn::nn
