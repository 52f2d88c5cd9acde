#include <algorithm>
#include <cmath>

#include "nn/src/graph/trace.hpp"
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

Receptive field_of(const Node& node, const std::vector<Receptive>& fields) {
  if (std::holds_alternative<Node::Input>(node.action))
    return {.rank = std::clamp(node.value.shape().rank() - 2, 1, 3)};
  if (const auto* pool = node.op<Pool>())
    return through(fields[node.inputs[0]], pool->pooling.pooled_axes());
  if (const auto* conv = node.op<Conv>()) return through(fields[node.inputs[0]], conv->axes);
  const auto* softmax = node.op<AxisSoftmax>();
  const bool keeps_cells = node.op<Elementwise>() != nullptr || node.op<ChannelNorm>() != nullptr ||
                           std::holds_alternative<Node::Join>(node.action) ||
                           (softmax != nullptr && softmax->axis < 2);
  if (!keeps_cells) return {};
  Receptive widest = fields[node.inputs[0]];
  for (const NodeId input : node.inputs) {
    for (int i = 0; i < 3; ++i)
      widest.axes[i].size = std::max(widest.axes[i].size, fields[input].axes[i].size);
  }
  return widest;
}

void count_work(const Node& node, Summary::Row& row) {
  const int64_t outputs = node.value.shape().elements();
  const auto add = [&](int64_t& total, int64_t per_output) {
    total = checked_add(total, checked_mul(outputs, per_output));
  };
  if (const auto* conv = node.op<Conv>())
    add(row.multiply_adds, conv->weight_shape().elements() / conv->out_channels);
  if (const auto* linear = node.op<InnerProduct>()) add(row.multiply_adds, linear->in_features);
  if (const auto* pool = node.op<Pool>()) {
    int64_t cells = 1;
    for (const Axis& axis : pool->pooling.axes) cells *= std::min(axis.kernel, axis.input);
    add(row.pooling_work, cells);
  }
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
  Summary summary{.input = {input, dtype}};
  const Graph graph = trace(model, summary.input);
  if (graph.calls.empty()) std::rethrow_exception(graph.error);
  std::vector<Receptive> fields;
  fields.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) fields.push_back(field_of(node, fields));

  for (const Call& call : graph.calls) {
    Summary::Row row = call.row;
    if (call.output) {
      const Tensor& output = graph.nodes[*call.output].value;
      const Receptive& field = fields[*call.output];
      row.output = output.shape();
      row.output_bytes = output.type().bytes();
      for (const Reach& reach : std::span(field.axes).last(field.rank))
        row.receptive_field.push_back(std::llround(std::min(reach.size, 0x1p62)));
    }
    summary.rows.push_back(std::move(row));
  }
  for (const Node& node : graph.nodes) count_work(node, summary.rows[node.call]);
  add_upwards(summary.rows, [](Summary::Row& parent, const Summary::Row& child) {
    parent.multiply_adds = checked_add(parent.multiply_adds, child.multiply_adds);
    parent.pooling_work = checked_add(parent.pooling_work, child.pooling_work);
  });

  try {
    if (graph.error) std::rethrow_exception(graph.error);
  } catch (const InvalidArgument& error) {
    summary.error = error.what();
    summary.rows[graph.failed_call].failed = true;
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
