#include "core/src/graph/apply.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/src/graph/program_cache.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/internals.hpp"
#include "core/src/ops/rules.hpp"
#include "tarn/arrange.hpp"

namespace tarn {
namespace {

/// Never destroyed, like the devices that its programs run on.
ProgramCache& eager_programs() {
  static auto* const programs = new ProgramCache(4096, {});
  return *programs;
}

/// A call whose first input is a placeholder only works out shapes. Any other placeholder is a
/// weight that was never loaded, and reading it is an error.
bool has_no_values(const Tensors& inputs) {
  const auto is_placeholder = [](const Tensor& input) {
    return input.defined() && input.is_placeholder();
  };
  return is_placeholder(inputs[0]) ||
         (Trace::active() != nullptr && std::ranges::any_of(inputs, is_placeholder));
}

Trace* trace_for(const Tensors& inputs) {
  if (std::ranges::none_of(inputs, is_traced)) return nullptr;
  if (Trace::active() == nullptr)
    throw InvalidArgument(
        "a traced tensor was kept after the call that it was made in, or went to another thread");
  return Trace::active();
}

Tensor assembled(const Assemble& assemble, const Tensors& parts, const TensorType& type) {
  const Device device = device_for(parts);
  Tensor whole =
      assemble.filler ? Tensor::full(type, *assemble.filler, device) : Tensor(type, device);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Strided target = Internals::layout(whole);
    for (const Slice& slice : assemble.parts[i]) target = sliced(std::move(target), slice);
    Internals::restrided(whole, std::move(target)).copy_from(parts[i]);
  }
  return whole;
}

Tensor view_of(const View& view, const Tensor& x) {
  if (auto layout = viewed(Internals::layout(x), view))
    return Internals::restrided(x, *std::move(layout));
  return view_of(view, x.to(MemoryFormat::channels_first));
}

Tensor transpose_of(const View& view, const TensorType& x, const Tensor& dy) {
  return std::visit(
      Overloaded{[&](const Slice& slice) {
                   const bool is_whole = slice.count == x.shape[slice.axis];
                   return apply(Assemble{{{slice}}, is_whole ? std::nullopt : std::optional(0.0)},
                                {dy}, x);
                 },
                 [&](const Permute& permute) {
                   std::vector<int> inverse(permute.order.size());
                   for (int axis = 0; axis < x.shape.rank(); ++axis)
                     inverse[permute.order[axis]] = axis;
                   return apply(Permute{inverse}, dy);
                 },
                 [&](const Broadcast&) { return sum_to(dy, x.shape); },
                 [&](const Reshape&) { return reshaped(dy, x.shape); }},
      view);
}

/// Calls `function` now if its inputs have no values, and otherwise as a compiled program.
Tensors run_whole(const TensorFunction& function, const Tensors& inputs, Body body,
                  const Settings& settings, std::vector<int64_t> words = {}) {
  if (trace_for(inputs) != nullptr || has_no_values(inputs)) return function(inputs);
  words.push_back(std::bit_cast<int64_t>(body));
  words.push_back(std::ssize(settings));
  for (const double setting : settings) words.push_back(std::bit_cast<int64_t>(setting));
  return eager_programs().run(function, inputs, std::move(words));
}

/// Differentiates the body afresh, so that what it needs of the forward pass is computed again
/// in the same kernels, and not read from memory.
Tensors composite_gradient(Body body, const Settings& settings, const Backward& call) {
  Tensors arguments = call.dy;
  arguments.insert(arguments.end(), call.kept.begin(), call.kept.end());
  const auto function = [&](const Tensors& all) {
    const auto split = all.begin() + std::ssize(call.dy);
    Tensors outputs;
    const Tape tape([&](const Tensors& inputs) { return body(inputs, settings); },
                    {split, all.end()}, call.needs, outputs);
    return tape.backward({all.begin(), split});
  };
  std::vector<int64_t> words(call.needs.begin(), call.needs.end());
  words.push_back(-1);
  return run_whole(function, arguments, body, settings, std::move(words));
}

}  // namespace

bool is_traced(const Tensor& tensor) {
  return tensor.defined() && Internals::marks(tensor).trace != 0;
}

Tensors perform(const Node::Action& action, const Tensors& inputs,
                const std::vector<TensorType>& results) {
  if (Trace* trace = trace_for(inputs)) return trace->record(action, inputs, results);
  if (has_no_values(inputs)) {
    Tensors placeholders;
    for (const TensorType& type : results)
      placeholders.push_back(Tensor::placeholder(type, inputs[0].device()));
    return placeholders;
  }
  if (const auto* view = std::get_if<View>(&action)) return {view_of(*view, inputs[0])};
  if (const auto* assemble = std::get_if<Assemble>(&action))
    return {assembled(*assemble, inputs, results[0])};
  if (const auto* callback = std::get_if<Callback>(&action)) return callback->function(inputs);
  std::vector<int64_t> words;
  words.reserve(results.size());
  for (const TensorType& type : results) words.push_back(static_cast<int64_t>(type.format));
  return eager_programs().run(
      [&](const Tensors& traced) { return perform(action, traced, results); }, inputs,
      std::move(words), std::get<Op>(action));
}

Tensors apply(const Op& op, const Tensors& inputs, const std::vector<TensorType>& results) {
  return recorded(
      inputs, [&] { return perform(op, inputs, results); },
      [&](const Tensors& outputs) { return pullback_of(op, inputs, outputs); });
}

Tensor apply(const View& view, const Tensor& x) {
  const auto compute = [&] {
    Tensor result = view_of(view, is_traced(x) ? Internals::restrided(x, Internals::layout(x)) : x);
    if (!is_traced(x)) return result;
    // It keeps the strides that it would have, because the formats of later results follow them.
    return Internals::marked(result, Internals::marks(perform(view, {x}, {result.type()})[0]));
  };
  if (!Tape::follows(x)) return compute();
  return recorded_linear(x, compute, [view, type = x.type()](const Tensor& dy) {
    return transpose_of(view, type, dy);
  });
}

Tensor apply(const Assemble& assemble, const Tensors& parts, const TensorType& result) {
  const auto differentiate = [&](const Tensors&) {
    return Pullback{{}, [assemble](const Backward& call) {
                      Tensors gradients(assemble.parts.size(), call.dy[0]);
                      for (std::size_t i = 0; i < gradients.size(); ++i) {
                        for (const Slice& slice : assemble.parts[i])
                          gradients[i] = apply(slice, gradients[i]);
                      }
                      return gradients;
                    }};
  };
  return recorded(parts, [&] { return perform(assemble, parts, {result}); }, differentiate)[0];
}

Tensors composite(Body body, const Tensors& inputs, const Settings& settings) {
  const auto compute = [&] {
    return run_whole([&](const Tensors& given) { return body(given, settings); }, inputs, body,
                     settings);
  };
  return recorded(inputs, compute, [&](const Tensors&) {
    return Pullback{inputs, [body, settings](const Backward& call) {
                      return composite_gradient(body, settings, call);
                    }};
  });
}

void require_indices(const Tensor& indices, int64_t least, int64_t most) {
  if (indices.shape().elements() == 0 || (indices.is_placeholder() && !is_traced(indices))) return;
  const Tensor extremes =
      composite([](const Tensors& given,
                   const Settings&) { return Tensors{stack({given[0].min(), given[0].max()}, 0)}; },
                {indices})[0];
  if (Trace* trace = trace_for({extremes}))
    return trace->graph.checks.push_back(
        {trace->value_of(extremes), least, most, AtPlace::current()});
  check_extremes(extremes, least, most);
}

void check_extremes(const Tensor& extremes, int64_t least, int64_t most) {
  if (extremes.device().backend().is_recording(extremes.device().stream())) return;
  for (const int64_t index : extremes.to_vector<int64_t>()) {
    if (index < least || index > most)
      throw InvalidArgument(fmt::format("the index {} is out of range; it must be from {} to {}",
                                        index, least, most));
  }
}

Tensor converted(const Tensor& x, const TensorType& type) {
  if (type.dtype == x.dtype()) return perform(View(Reshape{x.shape()}), {x}, {type})[0];
  const Fused cast{
      .domain = x.shape(),
      .inputs = {{x.dtype()}},
      .outputs = {{type.dtype}},
      .program = {
          {Opcode::load, x.dtype()}, {Opcode::cast, type.dtype}, {Opcode::store, type.dtype, {1}}}};
  return perform(cast, {x}, {type})[0];
}

Tensor unstretched(const Tensor& x) {
  Strided layout = Internals::layout(x);
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    if (layout.strides[axis] == 0) layout.shape[axis] = std::min<int64_t>(layout.shape[axis], 1);
  }
  return Internals::restrided(x, std::move(layout));
}

}  // namespace tarn
