#pragma once

// Each keeps its input's shape. `inplace` is there so that PyTorch's settings load; no layer ever
// overwrites its input.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

struct ReLUConfig {
  bool inplace = false;

  static std::string type() { return "ReLU"; }
  Fields fields();
  static Tensor apply(const Tensor& x);
  TARN_CONFIG(ReLUConfig, PlainLayer<ReLUConfig>)
};

struct ReLU6Config {
  bool inplace = false;

  static std::string type() { return "ReLU6"; }
  Fields fields();
  static Tensor apply(const Tensor& x);
  TARN_CONFIG(ReLU6Config, PlainLayer<ReLU6Config>)
};

struct LeakyReLUConfig {
  double negative_slope = 0.01;
  bool inplace = false;

  static std::string type() { return "LeakyReLU"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(LeakyReLUConfig, PlainLayer<LeakyReLUConfig>)
};

struct SiLUConfig {
  bool inplace = false;

  static std::string type() { return "SiLU"; }
  Fields fields();
  static Tensor apply(const Tensor& x);
  TARN_CONFIG(SiLUConfig, PlainLayer<SiLUConfig>)
};

struct GELUConfig {
  /// "none" or "tanh".
  std::string approximate = "none";

  static std::string type() { return "GELU"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(GELUConfig, PlainLayer<GELUConfig>)
};

struct SigmoidConfig {
  static std::string type() { return "Sigmoid"; }
  static Fields fields() { return {}; }
  static Tensor apply(const Tensor& x);
  TARN_CONFIG(SigmoidConfig, PlainLayer<SigmoidConfig>)
};

struct SoftmaxConfig {
  /// Without it, PyTorch's rule: axis 0 of an input with 1 or 3 axes, and otherwise axis 1.
  std::optional<int64_t> dim{};

  static std::string type() { return "Softmax"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(SoftmaxConfig, PlainLayer<SoftmaxConfig>)
};

struct TanhConfig {
  static std::string type() { return "Tanh"; }
  static Fields fields() { return {}; }
  static Tensor apply(const Tensor& x);
  TARN_CONFIG(TanhConfig, PlainLayer<TanhConfig>)
};

struct HardswishConfig {
  bool inplace = false;

  static std::string type() { return "Hardswish"; }
  Fields fields();
  static Tensor apply(const Tensor& x);
  TARN_CONFIG(HardswishConfig, PlainLayer<HardswishConfig>)
};

struct HardsigmoidConfig {
  bool inplace = false;

  static std::string type() { return "Hardsigmoid"; }
  Fields fields();
  static Tensor apply(const Tensor& x);
  TARN_CONFIG(HardsigmoidConfig, PlainLayer<HardsigmoidConfig>)
};

struct MishConfig {
  bool inplace = false;

  static std::string type() { return "Mish"; }
  Fields fields();
  static Tensor apply(const Tensor& x);
  TARN_CONFIG(MishConfig, PlainLayer<MishConfig>)
};

struct ELUConfig {
  double alpha = 1;
  bool inplace = false;

  static std::string type() { return "ELU"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(ELUConfig, PlainLayer<ELUConfig>)
};

struct SoftplusConfig {
  double beta = 1;
  double threshold = 20;

  static std::string type() { return "Softplus"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(SoftplusConfig, PlainLayer<SoftplusConfig>)
};

struct LogSoftmaxConfig {
  /// Without it, as for Softmax.
  std::optional<int64_t> dim{};

  static std::string type() { return "LogSoftmax"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(LogSoftmaxConfig, PlainLayer<LogSoftmaxConfig>)
};

class PReLU;

struct PReLUConfig {
  int64_t num_parameters = 1;
  /// PyTorch's `init`, which is its key in a file.
  double initial_slope = 0.25;

  static std::string type() { return "PReLU"; }
  Fields fields();
  TARN_CONFIG(PReLUConfig, PReLU)
};

/// A leaky ReLU with a learned slope.
class PReLU final : public Layer<PReLUConfig> {
 public:
  explicit PReLU(const PReLUConfig& config);

 private:
  Tensor compute(const Tensor& x) const override;
};

using ReLU = PlainLayer<ReLUConfig>;
using ReLU6 = PlainLayer<ReLU6Config>;
using LeakyReLU = PlainLayer<LeakyReLUConfig>;
using SiLU = PlainLayer<SiLUConfig>;
using GELU = PlainLayer<GELUConfig>;
using Sigmoid = PlainLayer<SigmoidConfig>;
using Softmax = PlainLayer<SoftmaxConfig>;
using Tanh = PlainLayer<TanhConfig>;
using Hardswish = PlainLayer<HardswishConfig>;
using Hardsigmoid = PlainLayer<HardsigmoidConfig>;
using Mish = PlainLayer<MishConfig>;
using ELU = PlainLayer<ELUConfig>;
using Softplus = PlainLayer<SoftplusConfig>;
using LogSoftmax = PlainLayer<LogSoftmaxConfig>;

}  // namespace tarn::nn
