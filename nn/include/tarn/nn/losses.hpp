#pragma once

// Losses with PyTorch's results, computed in at least f32. Call one with its defaults, as in
// `nn::cross_entropy(y, labels)`, or make your own, as in `nn::CrossEntropy{.label_smoothing =
// 0.1}`.

#include "tarn/nn/config.hpp"
#include "tarn/tensor.hpp"

namespace tarn::nn {

/// What becomes of the losses of a batch's elements.
enum class Reduce : std::uint8_t { mean, sum, none };

/// The logits are `[N, C, ...]` or `[C]`. The target holds class numbers, without the axis C, or
/// else probabilities in the shape of the logits. If every label is ignored, the mean is 0.
struct CrossEntropy {
  std::vector<double> weight{};
  int64_t ignore_index = -100;
  double label_smoothing = 0;
  Reduce reduction = Reduce::mean;

  Tensor operator()(const Tensor& logits, const Tensor& target) const;
  static std::string type() { return "CrossEntropy"; }
  Fields fields();
  TARN_SETTINGS(CrossEntropy)
};

// In the others, the target has the shape of the output, but for any axes of length 1.

/// Binary cross-entropy, from logits. Weights are one value, or one for each class on axis 1.
struct BCEWithLogits {
  std::vector<double> weight{};
  std::vector<double> pos_weight{};
  Reduce reduction = Reduce::mean;

  Tensor operator()(const Tensor& logits, const Tensor& target) const;
  static std::string type() { return "BCEWithLogits"; }
  Fields fields();
  TARN_SETTINGS(BCEWithLogits)
};

struct MSE {
  Reduce reduction = Reduce::mean;

  Tensor operator()(const Tensor& y, const Tensor& target) const;
  static std::string type() { return "MSE"; }
  Fields fields() { return {}; }
  TARN_SETTINGS(MSE)
};

struct L1 {
  Reduce reduction = Reduce::mean;

  Tensor operator()(const Tensor& y, const Tensor& target) const;
  static std::string type() { return "L1"; }
  Fields fields() { return {}; }
  TARN_SETTINGS(L1)
};

struct Huber {
  double delta = 1;
  Reduce reduction = Reduce::mean;

  Tensor operator()(const Tensor& y, const Tensor& target) const;
  static std::string type() { return "Huber"; }
  Fields fields();
  TARN_SETTINGS(Huber)
};

/// For a loss of your own. In the step of a Trainer with several ranks, it adds `x` up over them,
/// and has a gradient. Anywhere else it is `x`. The losses above use it, unless they reduce
/// nothing.
Tensor sum_over_ranks(const Tensor& x);

inline const CrossEntropy cross_entropy{};
inline const BCEWithLogits binary_cross_entropy_with_logits{};
inline const MSE mse_loss{};
inline const L1 l1_loss{};
inline const Huber huber_loss{};

}  // namespace tarn::nn
