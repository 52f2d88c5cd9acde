// Convolutions and attention as problems for cuDNN.

#include <algorithm>
#include <limits>
#include <map>

#include "backends/cuda/aligned.hpp"
#include "backends/cuda/convolution/convolution.hpp"
#include "backends/cuda/libraries/cudnn_graph.hpp"
#include "backends/cuda/libraries/handles.hpp"
#include "backends/cuda/libraries/tuning.hpp"
#include "core/src/ops/rules.hpp"

namespace tarn::cuda {
namespace {

TARN_IMPORT(cudnn, cudnnCreate);
TARN_IMPORT(cudnn, cudnnDestroy);
TARN_IMPORT(cudnn, cudnnGetVersion);
TARN_IMPORT(cudnn, cudnnSetStream);

constexpr std::size_t first_guesses = 10;
constexpr std::string_view plain_prefix = "cudnn ";
constexpr std::string_view fused_prefix = "cudnn fused ";

cudnnHandle_t handle(int gpu) { return handle_of(gpu, cudnnCreate, cudnnDestroy); }

std::string library() { return "cuDNN " + std::to_string(cudnnGetVersion()); }

std::vector<std::string> names_for(const Gpu& gpu, const CudnnProblem& problem,
                                   std::string_view prefix) {
  std::vector<std::string> names;
  std::map<std::string, int> seen;
  // Without tensor cores, the best is often another kind of engine than cuDNN's first guesses.
  const bool tries_all_kinds = size_of(problem.inputs[0].dtype) > 2;
  for (const std::string& engine :
       cudnn_engines(handle(gpu.index), problem, tries_all_kinds ? 200 : first_guesses)) {
    if (++seen[engine.substr(0, engine.find(' '))] <= 2 || names.size() < first_guesses)
      names.push_back(std::string(prefix) + engine);
  }
  return names;
}

/// With `adds_result`, the problem's third input is its result's own memory.
std::optional<Kernel> kernel_named(const Gpu& gpu, const CudnnProblem& problem,
                                   std::string_view prefix, const std::string& name,
                                   bool adds_result = false) {
  if (!name.starts_with(prefix)) return std::nullopt;
  const std::optional<CudnnPlan> plan =
      cudnn_plan(handle(gpu.index), problem, name.substr(prefix.size()));
  if (!plan) return std::nullopt;
  const auto run = [execute = plan->run, adds_result, index = gpu.index,
                    inputs = problem.inputs.size() - (adds_result ? 1 : 0),
                    outputs = problem.outputs.size()](const Buffers& buffers) {
    std::vector<void*> operands;
    for (const void* input : std::span(buffers.in).first(inputs))
      operands.push_back(const_cast<void*>(input));
    if (adds_result) operands.insert(operands.begin() + 2, buffers.out[0]);
    operands.insert(operands.end(), buffers.out.begin(), buffers.out.begin() + outputs);
    if (cudnnSetStream(handle(index), native(buffers.stream)) != CUDNN_STATUS_SUCCESS)
      throw_library_error("cuDNN failed to take a stream");
    if (const auto failure = execute(handle(index), operands, buffers.scratch))
      throw_library_error("cuDNN failed: " + *failure);
  };
  return Kernel{name, run, plan->workspace_bytes};
}

std::optional<Declined> objection(const Gpu& gpu, const Convolution& op) {
  if (op.dtype == DType::bf16 && gpu.architecture < 80)
    return Declined{"bf16 convolutions need compute capability 8.0"};
  int64_t largest =
      std::max({op.x().shape.elements(), op.y().shape.elements(), op.weight().shape.elements()});
  for (const Axis& axis : op.axes) {
    if (axis.before != axis.after) return Declined{"cuDNN pads both sides alike"};
    largest = std::max({largest, axis.input + axis.before + axis.after, axis.stride});
  }
  if (largest > std::numeric_limits<int>::max())
    return Declined{"cuDNN takes tensors below 2^31 elements"};
  return std::nullopt;
}

CudnnProblem problem_of(const ConvolutionLayer& layer) {
  Convolution op = layer.convolution;
  // cuDNN wants two axes at least.
  op.rank = std::max(op.rank, 2);
  const auto operand = [&](const Shape& shape) {
    return CudnnProblem::Operand{shape, TensorType{shape, op.dtype, op.format}.strides(), op.dtype};
  };
  const Signature types = signature(op, {});
  CudnnProblem problem{static_cast<CudnnProblem::Kind>(op.pass),
                       {operand(types.inputs[0].shape), operand(types.inputs[1].shape)},
                       {operand(types.outputs[0].shape)}};
  Shape channels(op.rank + 2, 1);
  channels[1] = op.out_channels;
  if (layer.accumulate) problem.inputs.push_back(problem.outputs[0]);
  if (layer.bias) problem.inputs.push_back(operand(channels));
  problem.relu = layer.has_relu();
  for (const Axis& axis : op.spatial_axes()) {
    problem.padding.push_back(axis.before);
    problem.stride.push_back(axis.stride);
    problem.dilation.push_back(axis.dilation);
  }
  problem.allow_tf32 = op.leeway.allow_tf32;
  problem.deterministic = op.leeway.deterministic;
  // Winograd's transforms lose several bits: too many for a half, or for a window past 3 by 3.
  problem.allow_winograd =
      op.dtype == DType::f32 && std::ranges::max(op.axes, {}, &Axis::kernel).kernel <= 3;
  return problem;
}

/// Transforms, which pay only in f32, take many times the size of their tensors.
int64_t most_workspace_bytes(const Convolution& op) {
  if (size_of(op.dtype) > 2) return int64_t{1} << 30;
  return 4 * std::max(op.x().bytes(), op.y().bytes()) + (int64_t{64} << 20);
}

}  // namespace

Prepared cudnn_convolution(const Site& site, const ConvolutionLayer& layer) {
  const Convolution& op = layer.convolution;
  if (auto declined = objection(site.gpu, op)) return *declined;
  const CudnnProblem plain = problem_of({op});
  const CudnnProblem whole = problem_of(layer);
  // Only tuning finds out whether a fused engine passes NaN on.
  const bool may_fuse =
      op.leeway.tune && layer.bias && (layer.activation.empty() || layer.has_relu());
  const auto names = [&] {
    std::vector<std::string> all = names_for(site.gpu, plain, plain_prefix);
    if (may_fuse)
      std::ranges::copy(names_for(site.gpu, whole, fused_prefix), std::back_inserter(all));
    return all;
  };
  const auto make = [&](const std::string& name) -> std::optional<Kernel> {
    const bool is_fused = may_fuse && name.starts_with(fused_prefix);
    std::optional<Kernel> kernel =
        is_fused ? kernel_named(site.gpu, whole, fused_prefix, name, layer.accumulate)
                 : kernel_named(site.gpu, plain, plain_prefix, name);
    if (!kernel || kernel->scratch_bytes > most_workspace_bytes(op)) return std::nullopt;
    kernel->weight_format = op.format;
    return with_aligned_tensors(site.gpu, as_op(layer),
                                is_fused ? *kernel : as_layer(site.gpu, layer, *kernel));
  };
  return choose(site, as_op(layer), {library(), names, make});
}

Prepared cudnn_attention(const Site& site, const FusedAttention& op) {
  using enum CudnnProblem::Kind;
  CudnnProblem problem{op.pass == FusedAttention::Pass::backward ? attention_gradient : attention};
  auto strides = op.strides.begin();
  for (const auto& [types, operands] :
       {std::pair(op.inputs(), &problem.inputs), {op.outputs(), &problem.outputs}}) {
    for (const TensorType& type : types) operands->push_back({type.shape, *strides++, type.dtype});
  }
  problem.scale = op.scale;
  problem.is_causal = op.is_causal;
  problem.deterministic = op.leeway.deterministic;
  const auto make = [&](const std::string& name) -> std::optional<Kernel> {
    const std::optional<Kernel> kernel = kernel_named(site.gpu, problem, plain_prefix, name);
    if (!kernel) return std::nullopt;
    return with_aligned_tensors(site.gpu, op, *kernel);
  };
  // Each candidate would have to be compiled.
  FusedAttention untuned = op;
  untuned.leeway.tune = false;
  return choose(site, untuned,
                {library(), [&] { return names_for(site.gpu, problem, plain_prefix); }, make});
}

}  // namespace tarn::cuda
