#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tarn/nn/module.hpp"

namespace tarn::nn {

struct CompileOptions {
  /// Lets a GPU round the inputs of f32 convolutions and linear layers to 10 bits of mantissa.
  bool allow_tf32 = false;
  /// Turn this off if you capture `forward` in a CUDA graph of your own, or call
  /// cudaDeviceSynchronize on another thread: that fails while any graph is being captured.
  bool use_graph = true;
};

/// One kernel of a compiled model.
struct Step {
  /// The row of the model's summary that it belongs to.
  std::size_t row;
  std::string kernel;
  std::optional<double> microseconds{};
};

/// A model made ready for one input type on one device. It is immutable: threads share it, and
/// each call borrows a workspace of its own.
class Executable {
 public:
  struct Program;
  explicit Executable(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  /// Runs on the stream of `x`.
  Tensor forward(const Tensor& x) const;

  std::vector<Step> steps() const;
  /// The steps with their median times, each from its launch until the device is idle.
  std::vector<Step> profile(const Tensor& x, int runs = 9) const;
  /// The memory for activations and scratch that one call uses.
  int64_t workspace_bytes() const;

 private:
  const Program& program() const;

  std::shared_ptr<const Program> program_;
};

/// Folds batch norm into convolutions, fuses activations and residual adds, packs the weights and
/// keeps the backend's best layout between layers. The model may be on any device, in any type.
Executable compile(const Module& model, const Device& device, const TensorType& input,
                   const CompileOptions& options = {});

/// The steps that `compile` would give, for which no weights are needed.
std::vector<Step> plan_steps(const Module& model, const Device& device, const TensorType& input,
                             const CompileOptions& options = {});

}  // namespace tarn::nn
