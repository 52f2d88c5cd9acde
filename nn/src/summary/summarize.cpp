#include <algorithm>
#include <cmath>

#include "core/src/internals.hpp"
#include "core/src/ops/rules.hpp"
#include "nn/src/compile/traced_model.hpp"
#include "tarn/nn/summary.hpp"

namespace tarn::nn {
namespace {

/// What one output cell sees of the model's input, along one axis.
struct Reach {
  double size = 1;
  /// The input cells from one output cell to the next.
  double jump = 1;
};

/// For the last three axes, of which `rank` are spatial. Rank 0 after the axes were rearranged.
struct Receptive {
  std::array<Reach, 3> axes{};
  int rank = 0;
};

Receptive through(Receptive field, std::span<const Axis> windows) {
  if (field.rank == 0) return field;
  field.rank = static_cast<int>(windows.size());
  for (std::size_t i = 0; i < windows.size(); ++i) {
    const Axis& axis = windows[i];
    Reach& reach = field.axes[3 - windows.size() + i];
    reach.size += static_cast<double>(axis.span() - 1) * reach.jump;
    reach.jump *= axis.adaptive ? static_cast<double>(axis.input) / static_cast<double>(axis.output)
                                : static_cast<double>(axis.stride);
  }
  return field;
}

/// Empty for a value that does not depend on an input.
using Seen = std::optional<Receptive>;

bool keeps_cells(const Node& node, const tarn::Graph& graph) {
  // A reduction may take the batch and the channels, which are the first two axes.
  if (const auto* fused = node.op<Fused>()) return fused->reduced < 4;
  if (std::holds_alternative<View>(node.action))
    return std::holds_alternative<Reshape>(std::get<View>(node.action)) &&
           graph.types[node.inputs[0]].shape == graph.types[node.outputs[0]].shape;
  return std::holds_alternative<Assemble>(node.action);
}

Seen field_of(const Node& node, const tarn::Graph& graph, const std::vector<Seen>& fields) {
  Seen widest;
  for (const ValueId input : node.inputs) {
    const Seen& field = fields[input];
    if (!field) continue;
    if (!widest || field->rank == 0) widest = field;
    for (int i = 0; i < 3; ++i)
      widest->axes[i].size = std::max(widest->axes[i].size, field->axes[i].size);
  }
  if (!widest) return widest;
  if (const auto* pool = node.op<Pool>()) return through(*widest, pool->pooling.pooled_axes());
  if (const auto* layer = node.op<ConvolutionLayer>())
    return through(*widest, layer->convolution.spatial_axes());
  return keeps_cells(node, graph) ? *widest : Receptive{};
}

std::vector<Seen> fields_of(const tarn::Graph& graph) {
  std::vector<Seen> fields(graph.types.size());
  for (const ValueId input : graph.inputs)
    fields[input] = Receptive{.rank = std::clamp(graph.types[input].shape.rank() - 2, 1, 3)};
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) fields[output] = field_of(node, graph, fields);
  }
  return fields;
}

Summary::Row row_of(const Call& call, const std::vector<Seen>& fields) {
  Summary::Row row = call.row;
  for (const Tensor& output : call.outputs) {
    if (!output.defined()) continue;
    (row.output ? row.more_outputs.emplace_back() : row.output.emplace()) = output.shape();
    row.output_bytes = checked_add(row.output_bytes, output.type().bytes());
  }
  if (!row.output || !call.outputs[0].defined() || Internals::marks(call.outputs[0]).trace == 0)
    return row;
  const Receptive field = fields[Internals::marks(call.outputs[0]).value].value_or(Receptive{});
  for (const Reach& reach : std::span(field.axes).last(field.rank))
    row.receptive_field.push_back(std::llround(std::min(reach.size, 0x1p62)));
  return row;
}

/// Adds each row's figure to its parent's, from the leaves up.
void add_upwards(std::vector<Summary::Row>& rows, auto add) {
  std::vector<std::size_t> parents(rows.size());
  std::vector<std::size_t> open;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    open.resize(rows[i].depth);
    if (!open.empty()) parents[i] = open.back();
    open.push_back(i);
  }
  for (std::size_t i = rows.size() - 1; i > 0; --i) add(rows[parents[i]], rows[i]);
}

}  // namespace

Summary summarize(const Module& model, const Shape& input, DType dtype) {
  return summarize_all(model, {{input, dtype}});
}

Summary summarize_all(const Module& model, const std::vector<TensorType>& inputs) {
  if (inputs.empty()) throw InvalidArgument("a summary needs an input");
  Summary summary{.input = inputs[0], .more_inputs = {inputs.begin() + 1, inputs.end()}};
  const TracedModel traced(model, inputs, Device(), false);
  if (traced.calls.empty()) std::rethrow_exception(traced.error);
  const std::vector<Seen> fields = fields_of(traced.graph);
  for (const Call& call : traced.calls) summary.rows.push_back(row_of(call, fields));
  for (const Node& node : traced.graph.nodes) {
    const auto* op = std::get_if<Op>(&node.action);
    if (op == nullptr || node.place == nullptr) continue;
    const Cost cost = cost_of(*op);
    Summary::Row& row = summary.rows[node.place->row];
    row.multiply_adds = checked_add(row.multiply_adds, cost.multiply_adds);
    row.pooling_work = checked_add(row.pooling_work, cost.pooling_work);
  }
  add_upwards(summary.rows, [](Summary::Row& parent, const Summary::Row& child) {
    parent.multiply_adds = checked_add(parent.multiply_adds, child.multiply_adds);
    parent.pooling_work = checked_add(parent.pooling_work, child.pooling_work);
  });

  try {
    if (traced.error) std::rethrow_exception(traced.error);
  } catch (const InvalidArgument& error) {
    summary.error = error.what();
    summary.rows[traced.failed_call].failed = true;
  }
  return summary;
}

void Summary::add_steps(const std::vector<Step>& steps) {
  const auto add_time = [](Row& row, std::optional<double> microseconds) {
    if (microseconds) row.microseconds = row.microseconds.value_or(0) + *microseconds;
  };
  for (const Step& step : steps) {
    Row& row = rows.at(step.row);
    if (!row.kernel.ends_with(step.kernel))
      row.kernel += (row.kernel.empty() ? "" : ", ") + step.kernel;
    add_time(row, step.microseconds);
  }
  add_upwards(rows, [&](Row& parent, const Row& child) { add_time(parent, child.microseconds); });
}

}  // namespace tarn::nn
