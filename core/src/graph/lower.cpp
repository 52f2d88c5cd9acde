// Gives each node of a graph its layouts and its kernel.

#include <algorithm>

#include "core/src/graph/concatenations.hpp"
#include "core/src/graph/strided_ops.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/planner.hpp"
#include "core/src/ranks/transport.hpp"
#include "core/src/scramble.hpp"

namespace tarn {
namespace {

using Values = std::vector<HeldRef>;
using Types = std::vector<TensorType>;

Values lower_graph(Graph graph, Values inputs, Emitter& emitter);

HeldRef held(const TensorType& type, Stored stored) {
  return std::make_shared<Held>(Held{type, {std::move(stored)}});
}

MemoryFormat format_of(const Held& value) {
  if (value.forms.empty()) return value.type.format;
  const Strided& layout = value.forms[0].layout;
  const MemoryFormat nearest = nearest_format(layout.strides);
  const MemoryFormat other = nearest == MemoryFormat::channels_first ? MemoryFormat::channels_last
                                                                     : MemoryFormat::channels_first;
  return !layout.is_dense(nearest) && layout.is_dense(other) ? other : nearest;
}

/// For a reshape that has to copy, whether the cells that lie innermost end up among the channels,
/// as in a channel shuffle. If so, the result in channels-last, seen in the shape of the source.
std::optional<Strided> among_channels(const Strided& source, const Shape& shape) {
  if (shape.rank() < 4 || source.shape[0] != shape[0]) return std::nullopt;
  const auto target =
      viewed(Strided::dense({shape, {}, MemoryFormat::channels_last}), Reshape{source.shape});
  const std::vector<int> order = order_of(source);
  return target && !order.empty() && target->strides[order.back()] < shape[1] ? target
                                                                              : std::nullopt;
}

HeldRef lower_view(const View& view, Held& x, const TensorType& type, Emitter& emitter) {
  Stored stored = emitter.as_it_is(x);
  if (!viewed(stored.layout, view)) {
    if (const std::optional<Strided> target = among_channels(stored.layout, type.shape)) {
      const Stored result = emitter.allocate({type.shape, type.dtype, MemoryFormat::channels_last});
      emitter.copy(stored, {result.buffer, result.dtype, *target});
      return held(type, result);
    }
    stored = emitter.dense(x, MemoryFormat::channels_first);
  }
  // Saved winners have a size only now, and pass through as they are.
  if (x.made_in) return std::make_shared<Held>(x);
  stored.layout = viewed(stored.layout, view).value_or(Strided{});
  return held(type, std::move(stored));
}

HeldRef lower_assemble(const Assemble& assemble, const Values& parts, const TensorType& type,
                       const std::function<Stored(MemoryFormat)>& memory, Emitter& emitter) {
  const auto largest =
      std::ranges::max(parts, {}, [](const HeldRef& part) { return part->type.bytes(); });
  const TensorType stored_type{type.shape, type.dtype, format_of(*largest)};
  const Stored whole = memory(stored_type.format);
  if (assemble.filler)
    emitter.launch(emitter.device.plan(Fill{stored_type, *assemble.filler}), {}, {whole});
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Stored target = whole;
    for (const Slice& slice : assemble.parts[i]) target.layout = sliced(target.layout, slice);
    // The filler would overwrite what an earlier launch had put there.
    if (assemble.filler)
      emitter.copy(emitter.as_it_is(*parts[i]), target);
    else
      emitter.move(parts[i], target);
  }
  return held(type, whole);
}

HeldRef lower_callback(const Callback& callback, const Values& inputs, const TensorType& type,
                       Emitter& emitter) {
  std::vector<Stored> operands;
  Types types;
  for (const HeldRef& input : inputs) {
    operands.push_back(emitter.dense(*input, MemoryFormat::channels_first));
    types.push_back({input->type.shape, input->type.dtype});
  }
  const TensorType result{type.shape, type.dtype};
  const Stored target = emitter.allocate(result);
  auto run = [function = callback.function, types, result,
              device = emitter.device](const Buffers& buffers) {
    const Device here = device.on_stream(buffers.stream);
    Tensors arguments;
    for (const TensorType& each : types)
      arguments.push_back(
          Tensor::borrow(const_cast<void*>(buffers.in[arguments.size()]), each, here));
    Tensor::borrow(buffers.out[0], result, here).copy_from(function(arguments)[0]);
  };
  emitter.launch(callback.name, std::move(run), operands, {target});
  // A module may allocate or wait.
  emitter.code.replays = false;
  return held(type, target);
}

Values lower_collective(const Collective& collective, const Values& inputs, const Types& types,
                        Emitter& emitter) {
  const std::vector<Stored> stored = emitter.side_by_side(inputs, types);
  const Stored& whole = stored.back();
  const int64_t count = whole.layout.shape[0];
  const auto run = [link = collective.link, count, dtype = whole.dtype](const Buffers& buffers) {
    link->sum(buffers.out[0], count, dtype, buffers.stream);
  };
  emitter.launch("sum over ranks", run, {whole}, {whole});
  emitter.code.launches.back().is_collective = true;
  for (const int64_t word : {collective.number, count, static_cast<int64_t>(whole.dtype)})
    emitter.code.collectives = scramble(emitter.code.collectives + word + 1);
  Values results;
  for (const TensorType& type : types) results.push_back(held(type, stored[results.size()]));
  return results;
}

/// The plan, unless the operator would do better in parts: fast backends come first, then its
/// decomposition, and only then the last resort.
std::optional<Plan> plan_unless_in_parts(const Op& op, const Op& unplaced, const Emitter& emitter) {
  auto answer = emitter.try_plan(op);
  auto* plan = std::get_if<Plan>(&answer);
  if (plan != nullptr && !plan->is_last_resort()) return std::move(*plan);
  if (decomposition_of(unplaced, plan == nullptr)) return std::nullopt;
  if (plan == nullptr) throw_declined(emitter.device, op, std::get<Declined>(answer));
  return std::move(*plan);
}

Values lower_in_parts(const Op& op, const Values& inputs, Emitter& emitter) {
  Trace trace(emitter.device, emitter.options.with_values);
  Tensors arguments;
  Values variable;
  for (const HeldRef& input : inputs) {
    const std::optional<Constant>& constant = input->constant;
    arguments.push_back(constant ? trace.constant(constant->values, input->type.dtype)
                                 : trace.input(input->type));
    if (!constant) variable.push_back(input);
  }
  Graph graph = trace.finish(decomposition_of(op, true)(arguments));
  // The stages of a Fused program must stay apart.
  const bool may_fuse = !std::holds_alternative<Fused>(op);
  fold_constants(graph, emitter.options.with_values);
  graph.remove_dead_nodes();
  if (may_fuse) fuse(graph);
  return lower_graph(std::move(graph), std::move(variable), emitter);
}

Stored weight_for(const Plan& plan, Held& weight, Emitter& emitter) {
  return plan.data().kernel.pack ? emitter.packed(weight, plan)
                                 : emitter.dense(weight, plan.inputs()[1].format);
}

Values lower_strided(const Op& op, LaidOut laid_out, const Values& inputs, const Types& types,
                     Emitter& emitter) {
  const std::optional<Plan> plan =
      plan_unless_in_parts(laid_out.op_for(laid_out.outputs), op, emitter);
  if (!plan) return lower_in_parts(op, inputs, emitter);
  if (laid_out.weight != nullptr)
    laid_out.inputs.insert(laid_out.inputs.begin() + 1,
                           weight_for(*plan, *laid_out.weight, emitter));
  std::vector<Stored> outputs;
  Values results;
  for (const TensorType& type : types)
    results.push_back(held(type, outputs.emplace_back(emitter.allocate(
                                     type.dtype, laid_out.outputs[outputs.size()]))));
  emitter.launch(*plan, laid_out.inputs, outputs,
                 laid_out.outputs_may_move ? laid_out.op_for : nullptr);
  return results;
}

/// Any other operator takes dense tensors, in the formats that its plan gives.
Values lower_dense(const Op& op, const Values& inputs, const Types& types, Emitter& emitter) {
  Surroundings around{format_of(*inputs[0]), inputs.size() > 1 ? inputs[1]->made_in : std::nullopt,
                      emitter.options.tune, emitter.usual_format};
  if (!around.free_format) {
    // Copying into another format is better than falling to a slow kernel.
    const auto as_it_lies = emitter.try_plan(placed(op, around));
    around.free_format =
        !std::holds_alternative<Plan>(as_it_lies) || std::get<Plan>(as_it_lies).is_last_resort();
  }
  const std::optional<Plan> plan = plan_unless_in_parts(placed(op, around), op, emitter);
  if (!plan) return lower_in_parts(op, inputs, emitter);
  if (plan->data().kernel.rearranged) emitter.usual_format = plan->inputs()[0].format;

  std::vector<Stored> operands;
  for (const TensorType& type : plan->inputs()) {
    Held& input = *inputs[operands.size()];
    operands.push_back(operands.size() == 1 ? weight_for(*plan, input, emitter)
                                            : emitter.dense(input, type.format));
  }
  std::vector<Stored> outputs;
  Values results;
  for (const TensorType& type : plan->outputs()) {
    const bool reads_old = outputs.empty() && inputs.size() > operands.size();
    const MemoryFormat declared = types[outputs.size()].format;
    outputs.push_back(reads_old ? emitter.writable(inputs.back(), type.format)
                                : emitter.allocate(type));
    results.push_back(held({type.shape, type.dtype, declared}, outputs.back()));
  }
  if (plan->saved_bytes() > 0 && results.size() > 1) results[1]->made_in = plan->inputs()[0].format;
  emitter.launch(*plan, operands, outputs);
  return results;
}

/// A sum of no terms is 0, and there is nothing else to compute from an empty tensor.
Values lower_empty(const Types& types, Emitter& emitter) {
  Values results;
  for (const TensorType& type : types) {
    const Stored zeros = emitter.allocate(type);
    if (type.bytes() > 0) emitter.launch(emitter.device.plan(Fill{type}), {}, {zeros});
    results.push_back(held(type, zeros));
  }
  return results;
}

/// `memory` is for an Assemble.
Values lower_node(const Node::Action& action, const Values& inputs, const Types& types,
                  const std::function<Stored(MemoryFormat)>& memory, Emitter& emitter) {
  return std::visit(
      Overloaded{
          [&](const Constant& constant) {
            return Values{std::make_shared<Held>(Held{types[0], {}, constant})};
          },
          [&](const View& view) { return Values{lower_view(view, *inputs[0], types[0], emitter)}; },
          [&](const Assemble& assemble) {
            return Values{lower_assemble(assemble, inputs, types[0], memory, emitter)};
          },
          [&](const Callback& callback) {
            return Values{lower_callback(callback, inputs, types[0], emitter)};
          },
          [&](const Collective& collective) {
            return lower_collective(collective, inputs, types, emitter);
          },
          [&](const Op& op) {
            if (types[0].bytes() == 0 || std::ranges::any_of(inputs, [](const HeldRef& input) {
                  return input->type.bytes() == 0;
                }))
              return lower_empty(types, emitter);
            std::optional<LaidOut> laid_out = lay_out(op, inputs, types, emitter);
            return laid_out ? lower_strided(op, *std::move(laid_out), inputs, types, emitter)
                            : lower_dense(op, inputs, types, emitter);
          }},
      action);
}

/// Returns the graph's outputs, and then the extremes of its checks.
Values lower_graph(Graph graph, Values inputs, Emitter& emitter) {
  graph.remove_dead_nodes();
  std::vector<int> readers = graph.count_readers();
  Values values(graph.types.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = std::move(inputs[i]);
  // The last reader takes a value away, so that its memory can be overwritten or freed.
  const auto read = [&](ValueId id) {
    return --readers[id] == 0 ? std::move(values[id]) : values[id];
  };
  Assemblies assemblies(graph);
  for (Node& node : graph.nodes) {
    const auto memory = [&](MemoryFormat format) {
      return assemblies.take(node.outputs[0], format, emitter);
    };
    Values operands;
    Types types;
    for (const ValueId id : node.inputs) operands.push_back(read(id));
    for (const ValueId id : node.outputs) types.push_back(graph.types[id]);
    const Node::Action action = std::move(node.action);
    const Values results =
        at_place(node.place, [&] { return lower_node(action, operands, types, memory, emitter); });
    for (std::size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
  }
  Values outputs;
  for (const ValueId id : graph.outputs) outputs.push_back(read(id));
  for (const IndexCheck& check : graph.checks) outputs.push_back(read(check.extremes));
  return outputs;
}

}  // namespace

Code build(Graph graph, const std::vector<Shape>& input_strides, const Device& device,
           const BuildOptions& options) {
  const Untaped own_business;
  schedule_collectives(graph);
  fold_norms(graph);
  graph.remove_dead_nodes();
  fold_constants(graph, options.with_values);
  graph.remove_dead_nodes();
  nest_concatenations(graph);
  absorb_epilogues(graph);
  graph.remove_dead_nodes();
  gather_reductions(graph);
  recompute(graph);
  graph.remove_dead_nodes();
  fuse(graph);

  Emitter emitter(device, options);
  emitter.code.checks = graph.checks;
  const std::vector<std::size_t> updated = graph.updated;
  Values inputs;
  for (const ValueId id : graph.inputs)
    inputs.push_back(
        held(graph.types[id], emitter.add_input(graph.types[id], input_strides[inputs.size()])));
  for (const HeldRef& output : lower_graph(std::move(graph), std::move(inputs), emitter))
    emitter.add_output(*output);
  return std::move(emitter).finish(updated);
}

}  // namespace tarn
