#include "backends/cuda/libraries/cudnn_graph.hpp"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
// A program may have a copy of the frontend of its own, in another version.
#define cudnn_frontend tarn_cudnn_frontend
#include <cudnn_frontend.h>

#include <map>
#include <sstream>

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace tarn::cuda {
namespace {

namespace fe = cudnn_frontend;
using Kind = CudnnProblem::Kind;
using Value = std::shared_ptr<fe::graph::Tensor_attributes>;
using Values = std::vector<Value>;
using Knobs = std::unordered_map<fe::KnobType_t, int64_t>;

fe::DataType_t type_of(DType dtype) {
  using enum fe::DataType_t;
  return std::array{FLOAT, DOUBLE, HALF, BFLOAT16}.at(static_cast<int>(dtype));
}

template <class Attributes>
Attributes windows_of(const CudnnProblem& problem) {
  return Attributes()
      .set_padding(problem.padding)
      .set_stride(problem.stride)
      .set_dilation(problem.dilation);
}

/// It shows which plans are barred, which the frontend's own would tell only by building them.
struct Graph : fe::graph::Graph {
  bool is_usable(int64_t index) { return plans.check_support_at_index(index).is_good(); }
};

Value layer(Graph& graph, const CudnnProblem& problem, const Values& in) {
  const auto step = [](fe::PointwiseMode_t mode) {
    return fe::graph::Pointwise_attributes().set_mode(mode);
  };
  const auto like_result = [&](const Value& value) {
    value->set_dim(problem.outputs[0].shape).set_stride(problem.outputs[0].strides);
    return value;
  };
  Value y = graph.conv_fprop(in[0], in[1], windows_of<fe::graph::Conv_fprop_attributes>(problem));
  for (const Value& addend : std::span(in).subspan(2))
    y = graph.pointwise(like_result(y), addend, step(fe::PointwiseMode_t::ADD));
  return problem.relu ? graph.pointwise(like_result(y), step(fe::PointwiseMode_t::RELU_FWD)) : y;
}

Values results(Graph& graph, const CudnnProblem& problem, const Values& in) {
  const auto scale = static_cast<float>(problem.scale);
  switch (problem.kind) {
    case Kind::forward: return {layer(graph, problem, in)};
    case Kind::data:
      return {
          graph.conv_dgrad(in[0], in[1], windows_of<fe::graph::Conv_dgrad_attributes>(problem))};
    case Kind::weight:
      return {
          graph.conv_wgrad(in[0], in[1], windows_of<fe::graph::Conv_wgrad_attributes>(problem))};
    case Kind::attention: {
      const auto outputs = graph.sdpa(in[0], in[1], in[2],
                                      fe::graph::SDPA_attributes()
                                          .set_generate_stats(problem.outputs.size() > 1)
                                          .set_attn_scale(scale)
                                          .set_causal_mask(problem.is_causal));
      return {outputs.begin(), outputs.end()};
    }
    case Kind::attention_gradient: break;
  }
  const auto gradients =
      graph.sdpa_backward(in[0], in[1], in[2], in[3], in[5], in[4],
                          fe::graph::SDPA_backward_attributes()
                              .set_attn_scale(scale)
                              .set_causal_mask(problem.is_causal)
                              .set_deterministic_algorithm(problem.deterministic));
  return {gradients.begin(), gradients.end()};
}

/// Its operands are numbered from 1. Null if cuDNN refuses it.
std::shared_ptr<Graph> graph_of(cudnnHandle_t handle, const CudnnProblem& problem) {
  [[maybe_unused]] static const void* const loaded = fe::cudnn_dlhandle = open_library(cudnn);
  auto graph = std::make_shared<Graph>();
  const DType dtype = problem.inputs[0].dtype;
  graph->set_io_data_type(type_of(dtype))
      .set_intermediate_data_type(type_of(at_least_f32(dtype)))
      .set_compute_data_type(type_of(at_least_f32(dtype)));
  int64_t number = 0;
  const auto describe = [&](fe::graph::Tensor_attributes& value, const CudnnProblem::Operand& as) {
    value.set_uid(++number)
        .set_dim(as.shape)
        .set_stride(as.strides)
        .set_data_type(type_of(as.dtype));
  };
  Values inputs;
  for (const CudnnProblem::Operand& operand : problem.inputs)
    describe(*inputs.emplace_back(graph->tensor(fe::graph::Tensor_attributes())), operand);
  const Values outputs = results(*graph, problem, inputs);
  for (std::size_t i = 0; i < problem.outputs.size(); ++i)
    describe(outputs[i]->set_output(true), problem.outputs[i]);
  return graph->validate().is_good() && graph->build_operation_graph(handle).is_good() ? graph
                                                                                       : nullptr;
}

void bar_unwanted_engines(Graph& graph, const CudnnProblem& problem) {
  using enum fe::NumericalNote_t;
  if (problem.deterministic) graph.deselect_numeric_notes({NONDETERMINISTIC});
  if (problem.kind >= Kind::attention) return;
  // Each would take about a second to compile.
  graph.deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION});
  graph.deselect_numeric_notes({DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION});
  if (!problem.allow_winograd) graph.deselect_numeric_notes({WINOGRAD});
  if (problem.inputs[0].dtype == DType::f32 && !problem.allow_tf32)
    graph.deselect_numeric_notes({TENSOR_CORE});
}

}  // namespace

std::vector<std::string> cudnn_engines(cudnnHandle_t handle, const CudnnProblem& problem,
                                       std::size_t most) {
  const auto graph = graph_of(handle, problem);
  if (graph == nullptr ||
      graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}).is_bad())
    return {};
  bar_unwanted_engines(*graph, problem);
  std::vector<std::string> names;
  for (int64_t i = 0; i < graph->get_execution_plan_count() && names.size() < most; ++i) {
    int64_t engine = 0;
    Knobs knobs;
    if (!graph->is_usable(i) || graph->get_engine_and_knobs_at_index(i, engine, knobs).is_bad())
      continue;
    std::string name = std::to_string(engine);
    for (const auto& [knob, value] : std::map(knobs.begin(), knobs.end()))
      name += " " + std::to_string(static_cast<int>(knob)) + "=" + std::to_string(value);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  // The guesses leave some engines out, such as Winograd's in one kernel.
  int64_t engines = 0;
  if (graph->get_engine_count(engines).is_bad()) return names;
  for (int64_t engine = 0; engine < engines && names.size() < most; ++engine) {
    if (std::ranges::count(names, std::to_string(engine)) == 0)
      names.push_back(std::to_string(engine));
  }
  return names;
}

std::optional<CudnnPlan> cudnn_plan(cudnnHandle_t handle, const CudnnProblem& problem,
                                    const std::string& engine) {
  std::istringstream words(engine);
  words.imbue(std::locale::classic());
  int64_t number = 0;
  if (!(words >> number)) return std::nullopt;
  Knobs knobs;
  for (int knob = 0, value = 0; (words >> knob).ignore() >> value;)
    knobs[static_cast<fe::KnobType_t>(knob)] = value;

  const auto graph = graph_of(handle, problem);
  if (graph == nullptr || graph->create_execution_plan(number, knobs).is_bad()) return std::nullopt;
  bar_unwanted_engines(*graph, problem);
  if (graph->check_support().is_bad() || graph->build_plans().is_bad()) return std::nullopt;
  return CudnnPlan{graph->get_workspace_size(),
                   [graph](cudnnHandle_t on, std::span<void* const> operands, void* workspace) {
                     std::unordered_map<int64_t, void*> by_number;
                     for (int64_t next = 0; void* operand : operands) by_number[++next] = operand;
                     auto status = graph->execute(on, by_number, workspace);
                     return status.is_bad() ? std::optional(status.get_message()) : std::nullopt;
                   }};
}

}  // namespace tarn::cuda
