// Branches are chosen and loops unrolled while the network is traced, and a sequence is only a list
// of values. So none of this reaches a compiled model.

#include <fmt/format.h>

#include <algorithm>

#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

constexpr int64_t most_unrolled_nodes = 100'000;

bool are_known(const Values& values) { return std::ranges::all_of(values, &Value::is_known); }

Values sequence_of(Values items) {
  return {{{}, are_known(items), std::make_shared<const Values>(std::move(items))}};
}

const Values& items_of(const Call& call) {
  if (call.value(0).items == nullptr)
    throw InvalidArgument("it needs a sequence, but got a tensor");
  return *call.value(0).items;
}

/// `spare` is 1 where the position may be just past the end, which is also the default then.
int64_t position_of(const Call& call, std::size_t input, int64_t spare = 0) {
  const auto length = std::ssize(items_of(call));
  const int64_t given = call.has(input) ? call.integer(input) : length - 1 + spare;
  if (given < -length || given >= length + spare)
    throw InvalidArgument(fmt::format("a sequence of {} has no position {}", length, given));
  return given < 0 ? given + length : given;
}

Value joined(const Values& values, int64_t axis, bool is_new_axis, const Frame& frame) {
  const bool is_known = are_known(values);
  Tensors parts;
  for (const Value& value : values) parts.push_back(is_known ? value.tensor : frame.data(value));
  return {is_new_axis ? stack(parts, axis) : concat(parts, axis), is_known};
}

const Graph& graph_of(const Call& call, std::string_view name) {
  const int64_t position = call.integer(name);
  if (position < 0 || position >= std::ssize(call.node.graphs))
    throw InvalidArgument(fmt::format("its {} is no graph", name));
  return call.node.graphs[position];
}

bool is_true(const Value& condition) {
  if (!condition.is_known)
    throw Unsupported(
        "its condition depends on an input, which is not known in a summary or in training");
  return condition.tensor.reshape({}).to_vector<bool>()[0];
}

Results loop(const Call& call) {
  const Graph& body = graph_of(call, "body");
  const int64_t turns = call.has(0) ? call.integer(0) : INT64_MAX;
  // The turn's number and the condition, and then what is carried from turn to turn.
  Values state{{}, call.has(1) ? call.value(1) : Value{Tensor::from<bool>({}, {true}), true}};
  while (state.size() < call.node.inputs.size()) state.push_back(call.value(state.size()));
  if (body.outputs.size() + 1 < state.size()) throw InvalidArgument("its body has too few outputs");
  std::vector<Values> scans(body.outputs.size() + 1 - state.size());
  for (int64_t turn = 0; turn < turns && is_true(state[1]); ++turn) {
    call.frame.unrolled_nodes += body.size() + 1;
    if (call.frame.unrolled_nodes > most_unrolled_nodes)
      throw Unsupported(fmt::format("its loops unroll to more than {} nodes", most_unrolled_nodes));
    state[0] = {Tensor::from<int64_t>({}, {turn}), true};
    const Values results = call.frame.run(body, state);
    std::copy_n(results.begin(), state.size() - 1, state.begin() + 1);
    for (std::size_t i = 0; i < scans.size(); ++i)
      scans[i].push_back(results[state.size() - 1 + i]);
  }
  Values outputs(state.begin() + 2, state.end());
  for (const Values& scan : scans) {
    if (scan.empty()) throw Unsupported("a loop that never runs gives its outputs no shapes");
    outputs.push_back(joined(scan, 0, true, call.frame));
  }
  return outputs;
}

Results split_to_sequence(const Call& call) {
  const int64_t length = call.shape(0)[call.axis()];
  const bool is_listed = call.has(1) && !call.shape(1).empty();
  Shape lengths = is_listed ? call.integers(1) : Shape();
  const int64_t each = call.has(1) && !is_listed ? call.integer(1) : 1;
  if (each < 1) throw InvalidArgument("the parts must have a positive length");
  if (!is_listed && length / each > most_unrolled_nodes)
    throw Unsupported(fmt::format("a sequence has at most {} parts", most_unrolled_nodes));
  for (int64_t rest = is_listed ? 0 : length; rest > 0; rest -= each)
    lengths.push_back(std::min(each, rest));
  Values items;
  for (const Tensor& part : split(call[0], lengths, call.axis()))
    items.push_back(
        {call.has(1) || call.flag("keepdims") ? part : part.squeeze(call.axis()), call.is_known});
  return sequence_of(items);
}

}  // namespace

Operators control_operators() {
  return {
      {"If",
       "k",
       [](const Call& call) -> Results {
         return call.frame.run(
             graph_of(call, is_true(call.value(0)) ? "then_branch" : "else_branch"), {});
       },
       {{"then_branch"}, {"else_branch"}}},
      {"Loop", "kkx*", loop, {{"body"}}},
      {"SequenceEmpty", "", [](const Call&) -> Results { return sequence_of({}); }, {{"dtype"}}},
      {"SequenceConstruct", "x*",
       [](const Call& call) -> Results {
         Values items;
         while (items.size() < call.node.inputs.size()) items.push_back(call.value(items.size()));
         return sequence_of(items);
       }},
      {"SequenceLength", "t",
       [](const Call& call) -> Results {
         return Tensor::from<int64_t>({}, {std::ssize(items_of(call))});
       }},
      {"SequenceAt", "xk",
       [](const Call& call) -> Results { return Values{items_of(call)[position_of(call, 1)]}; }},
      {"SequenceInsert", "xxk",
       [](const Call& call) -> Results {
         Values items = items_of(call);
         items.insert(items.begin() + position_of(call, 2, 1), call.value(1));
         return sequence_of(items);
       }},
      {"SequenceErase", "xk",
       [](const Call& call) -> Results {
         Values items = items_of(call);
         items.erase(items.begin() + position_of(call, 1));
         return sequence_of(items);
       }},
      {"SplitToSequence", "xk", split_to_sequence, {{"axis", 0}, {"keepdims", 1}}},
      {"ConcatFromSequence",
       "x",
       [](const Call& call) -> Results {
         return Values{
             joined(items_of(call), call.integer("axis"), call.flag("new_axis"), call.frame)};
       },
       {{"axis"}, {"new_axis", 0}}}};
}

}  // namespace tarn::nn::onnx
