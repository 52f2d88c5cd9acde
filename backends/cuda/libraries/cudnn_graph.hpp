#pragma once

// cuDNN's graph API. Its frontend is slow to compile, so only one file includes that.

#include <cudnn.h>

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "backends/cuda/imports.hpp"
#include "tarn/shape.hpp"

namespace tarn::cuda {

inline constexpr Library cudnn{"cudnn", CUDNN_MAJOR};

struct CudnnProblem {
  /// The first three are in the order of Convolution::Pass.
  enum class Kind : std::uint8_t { forward, data, weight, attention, attention_gradient };
  struct Operand {
    Shape shape;
    Shape strides;
    DType dtype;
  };

  Kind kind;
  /// In the operator's order. A forward convolution's further inputs are added to its result.
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};

  Shape padding{}, stride{}, dilation{};
  bool relu = false;

  double scale = 1;
  bool is_causal = false;

  bool allow_tf32 = false;
  bool allow_winograd = false;
  bool deterministic = true;
};

struct CudnnPlan {
  int64_t workspace_bytes;
  /// On the inputs and then the outputs. Gives an error's message, or nothing.
  std::function<std::optional<std::string>(cudnnHandle_t, std::span<void* const> operands,
                                           void* workspace)>
      run;
};

/// The names of the engines that may suit the problem, with their settings, the best guess first.
std::vector<std::string> cudnn_engines(cudnnHandle_t handle, const CudnnProblem& problem,
                                       std::size_t most);
/// Empty if that engine cannot run it.
std::optional<CudnnPlan> cudnn_plan(cudnnHandle_t handle, const CudnnProblem& problem,
                                    const std::string& engine);

}  // namespace tarn::cuda
