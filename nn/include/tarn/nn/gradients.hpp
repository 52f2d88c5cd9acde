#pragma once

#include <functional>

#include "tarn/nn/compile.hpp"

namespace tarn::nn {

/// One floating-point number, from a model's outputs and the targets of the call.
using Loss = std::function<Tensor(const Tensors& outputs, const Tensors& targets)>;

/// Likewise for a model with one output, and one target.
using SingleLoss = std::function<Tensor(const Tensor& y, const Tensor& target)>;
Loss for_lists(SingleLoss loss);

struct LossAndGradients {
  Tensor loss;
  /// Of each learned parameter, by its path.
  NamedTensors gradients;
};

struct AllGradients {
  Tensor loss;
  Tensors outputs;
  /// Undefined for an input that is not floating-point.
  Tensors inputs;
  NamedTensors parameters;
};

/// A loss of a model, and its gradients. Each call reads the parameters as they are then, so the
/// model must outlive it, and be on the inputs' device and in their type. With a Training, a call
/// is in training mode, and updates that.
class ValueAndGrad {
 public:
  ValueAndGrad(WholeModel model, Loss loss);

  LossAndGradients operator()(const Tensor& x, const Tensor& target) const;
  LossAndGradients operator()(const Tensor& x, const Tensor& target, Training& training) const;
  /// For several inputs, and for their gradients too.
  AllGradients all(const Tensors& inputs, const Tensors& targets,
                   Training* training = nullptr) const;

 private:
  friend ValueAndGrad compile(ValueAndGrad function, const CompileOptions& options);
  struct Programs;

  AllGradients call(const Tensors& inputs, const Tensors& targets, Training* training,
                    bool for_inputs) const;

  const Module* model_;
  Loss loss_;
  /// Null unless it is compiled.
  std::shared_ptr<Programs> programs_;
};

inline ValueAndGrad value_and_grad(WholeModel model, Loss loss) { return {model, std::move(loss)}; }
inline ValueAndGrad value_and_grad(WholeModel model, SingleLoss loss) {
  return {model, for_lists(std::move(loss))};
}

/// The same function, with its forward and backward passes fused as one graph for each set of
/// types.
ValueAndGrad compile(ValueAndGrad function, const CompileOptions& options = {});

}  // namespace tarn::nn
