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
  /// If false, a GPU may use kernels whose last bits change from run to run.
  bool deterministic = true;
};

/// One kernel of a compiled model.
struct Step {
  /// The row of the model's summary that it belongs to.
  std::size_t row;
  std::string kernel;
  std::optional<double> microseconds{};
};

/// A model made ready for one device. It is immutable: threads share it, and each call borrows a
/// workspace of its own.
class Executable {
 public:
  struct State;
  explicit Executable(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// Runs on the stream of `x`.
  Tensor forward(const Tensor& x) const;
  Tensors forward_all(const Tensors& inputs) const;

  /// The same model for these inputs only. The three methods below need such an executable.
  Executable for_inputs(const std::vector<TensorType>& inputs) const;

  std::vector<Step> steps() const;
  /// The steps with their median times, each from its launch until the device is idle.
  std::vector<Step> profile(const Tensor& x, int runs = 9) const { return profile_all({x}, runs); }
  std::vector<Step> profile_all(const Tensors& inputs, int runs = 9) const;
  /// The memory for activations and scratch that one call uses.
  int64_t workspace_bytes() const;

 private:
  const State& state() const;

  std::shared_ptr<const State> state_;
};

/// Folds batch norm into convolutions, fuses arithmetic, packs the weights and keeps the backend's
/// best layout between layers. The model may be on any device, and takes the type of its first
/// floating-point input. Later changes to its weights do not reach the executable.
Executable compile(WholeModel model, const Device& device, const TensorType& input,
                   const CompileOptions& options = {});

/// Likewise for a model that it may keep. Given the only copy, as in `compile(load_onnx(path),
/// ...)`, it frees each weight once that is packed, which nearly halves the peak of memory.
template <std::same_as<AnyModule> Owned>
Executable compile(Owned model, const Device& device, const TensorType& input,
                   const CompileOptions& options = {});

/// For any number of inputs, of any size. It compiles again for each new set of types, keeps the 32
/// that were used last, and shares packed weights between them. Being a template, it yields to the
/// function above where braces could mean either.
template <class = void>
Executable compile(AnyModule model, const Device& device, const CompileOptions& options = {});

/// The steps that `compile` would give, for which no weights are needed.
std::vector<Step> plan_steps(WholeModel model, const Device& device, const TensorType& input,
                             const CompileOptions& options = {});
std::vector<Step> plan_steps_all(WholeModel model, const Device& device,
                                 const std::vector<TensorType>& inputs,
                                 const CompileOptions& options = {});

}  // namespace tarn::nn
