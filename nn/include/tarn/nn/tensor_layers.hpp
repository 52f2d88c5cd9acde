#pragma once

// What C++ writes as tensor arithmetic, as layers for model files. The names are those of PyTorch's
// functions.

#include "tarn/nn/module.hpp"

namespace tarn::nn {

enum class Arithmetic : std::uint8_t { add, sub, mul, div };

/// Combines its inputs from the left, and then `value`, with broadcasting.
template <Arithmetic Kind>
struct ArithmeticConfig {
  std::optional<double> value{};

  static std::string type();
  Fields fields();
  Tensors apply(const Tensors& inputs) const;
  TARN_CONFIG(ArithmeticConfig, MultiLayer<ArithmeticConfig>)
};

enum class Reducing : std::uint8_t { sum, mean, amax, amin, argmax };

template <Reducing Kind>
struct ReductionConfig {
  /// Empty for all axes.
  Shape dim{};
  bool keepdim = false;

  static std::string type();
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(ReductionConfig, PlainLayer<ReductionConfig>)
};

using AddConfig = ArithmeticConfig<Arithmetic::add>;
using SubConfig = ArithmeticConfig<Arithmetic::sub>;
using MulConfig = ArithmeticConfig<Arithmetic::mul>;
using DivConfig = ArithmeticConfig<Arithmetic::div>;
using SumConfig = ReductionConfig<Reducing::sum>;
using MeanConfig = ReductionConfig<Reducing::mean>;
using AmaxConfig = ReductionConfig<Reducing::amax>;
using AminConfig = ReductionConfig<Reducing::amin>;
using ArgmaxConfig = ReductionConfig<Reducing::argmax>;

struct MatMulConfig {
  static std::string type() { return "MatMul"; }
  static Fields fields() { return {}; }
  static Tensors apply(const Tensors& inputs);
  TARN_CONFIG(MatMulConfig, MultiLayer<MatMulConfig>)
};

struct CatConfig {
  int64_t dim = 1;
  bool broadcast = false;

  static std::string type() { return "Cat"; }
  Fields fields();
  Tensors apply(const Tensors& inputs) const;
  TARN_CONFIG(CatConfig, MultiLayer<CatConfig>)
};

struct SplitConfig {
  Shape sizes{};
  int64_t dim = 1;

  static std::string type() { return "Split"; }
  Fields fields();
  Tensors apply(const Tensors& inputs) const;
  TARN_CONFIG(SplitConfig, MultiLayer<SplitConfig>)
};

struct ReshapeConfig {
  Shape shape{};

  static std::string type() { return "Reshape"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(ReshapeConfig, PlainLayer<ReshapeConfig>)
};

struct PermuteConfig {
  Shape dims{};

  static std::string type() { return "Permute"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(PermuteConfig, PlainLayer<PermuteConfig>)
};

struct SelectConfig {
  int64_t dim = 1;
  int64_t index = 0;

  static std::string type() { return "Select"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(SelectConfig, PlainLayer<SelectConfig>)
};

struct SliceConfig {
  int64_t dim = 1;
  int64_t start = 0;
  std::optional<int64_t> end{};
  int64_t step = 1;

  static std::string type() { return "Slice"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(SliceConfig, PlainLayer<SliceConfig>)
};

struct CastConfig {
  std::string dtype = "f32";

  static std::string type() { return "Cast"; }
  Fields fields();
  Tensor apply(const Tensor& x) const;
  TARN_CONFIG(CastConfig, PlainLayer<CastConfig>)
};

class FreeParameter;

struct ParameterConfig {
  Shape shape{};
  /// Of the normal distribution that training starts from.
  double mean = 0;
  double std = 0;

  static std::string type() { return "Parameter"; }
  Fields fields();
  TARN_CONFIG(ParameterConfig, FreeParameter)
};

/// Gives a learned tensor, such as a class token, whatever its inputs. That has the layer's own
/// path.
class FreeParameter final : public Layer<ParameterConfig, MultiModule> {
 public:
  explicit FreeParameter(const ParameterConfig& config);

 private:
  Tensors compute_all(const Tensors& /*inputs*/) const override { return {parameter("")}; }
};

}  // namespace tarn::nn
