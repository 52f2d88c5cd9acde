// A backend that cannot hold whole rows gets a program in stages. Each finishes some reductions,
// and works its elements out again from the inputs, since that costs less than storing them.

#include <algorithm>
#include <map>

#include "core/src/graph/trace.hpp"
#include "core/src/ops/fused.hpp"

namespace tarn {
namespace {

class Stages {
 public:
  Stages(Fused op, const Tensors& inputs)
      : op_(std::move(op)), rows_(reduced_shape(op_.domain, op_.reduced)) {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      op_.inputs[i].strides = stretched(Strided::dense({inputs[i].shape()}), op_.domain).strides;
    for (Fused::Operand& output : op_.outputs) output.strides = Shape(op_.domain.size());
    is_uniform_ = op_.uniform();
    joins_rows_ = op_.needs_whole_rows() || sums_across(op_);
    for (const Instruction& step : op_.program) {
      if (step.code == Opcode::load)
        known_[static_cast<int>(levels_.size())] = inputs[step.immediate];
      int level = 0;
      for (const int argument : step.used()) level = std::max(level, levels_[argument]);
      levels_.push_back(level + (is_reduction(step.code) ? 1 : 0));
    }
  }

  Tensors results() && {
    Sinks sinks = sinks_at(0);
    for (int level = 0; level <= std::ranges::max(levels_); ++level) {
      Sinks next = sinks_at(level + 1);
      if (joins_rows_) {
        for (std::vector<int>* rows : {&sinks.on_rows, &next.on_rows})
          std::ranges::copy(std::exchange(*rows, {}), std::back_inserter(sinks.on_elements));
      }
      run(sinks.on_rows, rows_, 0);
      run(sinks.on_elements, op_.domain, op_.reduced);
      run(sinks.across, op_.domain, long_axes(op_.domain) ^ op_.reduced);
      sinks = std::move(next);
    }
    // A stage of its own would only copy a reduction.
    for (const Instruction& step : op_.program) {
      if (step.code == Opcode::store && !stored_.contains(step.immediate))
        stored_[step.immediate] = known_.at(step.arguments[0]).to(step.type);
    }
    Tensors outputs;
    for (const auto& [number, output] : stored_) outputs.push_back(output);
    return outputs;
  }

 private:
  /// Stores, and values that later stages need.
  struct Sinks {
    std::vector<int> on_rows, on_elements, across;
  };

  /// Whether the instruction computes one value for each row, at that level.
  bool works_on_rows(int i, int level) const {
    const Opcode code = op_.program[i].code;
    return is_uniform_[i] && levels_[i] == level && argument_count(code) > 0 && !is_reduction(code);
  }

  /// Whether the instruction shares a stage with the first work on rows, and so needs none stored.
  bool is_in_first_stage(int i) const {
    return joins_rows_ && (levels_[i] == 0 || (levels_[i] == 1 && is_uniform_[i]));
  }

  Sinks sinks_at(int level) const {
    Sinks sinks;
    for (int i = 0; const Instruction& step : op_.program) {
      if (step.code == Opcode::store && levels_[i] == level &&
          !is_reduction(op_.program[step.arguments[0]].code))
        (is_uniform_[i] ? sinks.on_rows : sinks.on_elements).push_back(i);
      if (is_reduction(step.code) && levels_[i] == level + 1)
        (step.code == Opcode::sum_across ? sinks.across : sinks.on_elements).push_back(i);
      for (const int argument : step.used()) {
        if (works_on_rows(argument, level) && !works_on_rows(i, level) &&
            (level > 0 || !is_in_first_stage(i)) &&
            std::ranges::count(sinks.on_rows, argument) == 0)
          sinks.on_rows.push_back(argument);
      }
      ++i;
    }
    return sinks;
  }

  /// Later stages read a stored value instead of all that it was made from.
  void note_stored(const Instruction& store, const Tensor& result) {
    stored_[store.immediate] = result;
    const int value = store.arguments[0];
    if (op_.program[value].type == store.type && size_of(store.type) != 2)
      known_.try_emplace(value, result);
    const auto rounded =
        std::ranges::find(op_.program, Instruction{Opcode::cast, store.type, {value}});
    if (rounded != op_.program.end())
      known_.try_emplace(static_cast<int>(rounded - op_.program.begin()), result);
  }

  /// The number in `stage` of the instruction `i`, which is added with all that it needs.
  int copy_into(Fused& stage, int i, std::map<int, int>& numbers, Tensors& inputs) const {
    if (numbers.contains(i)) return numbers[i];
    Instruction step = op_.program[i];
    if (const auto found = known_.find(i); found != known_.end()) {
      step = {Opcode::load, found->second.dtype(), {}, std::ssize(inputs)};
      inputs.push_back(found->second);
      stage.inputs.push_back({step.type});
    }
    if (step.code == Opcode::sum_across) step.code = Opcode::sum;
    for (int& argument : step.used()) argument = copy_into(stage, argument, numbers, inputs);
    return numbers[i] = stage.add(step);
  }

  /// Values for later stages keep all the bits that they have.
  void run(std::span<const int> sinks, const Shape& domain, std::uint64_t reduced) {
    if (sinks.empty()) return;
    if (sinks.size() > Fused::most_outputs)
      run(sinks.subspan(Fused::most_outputs), domain, reduced);
    sinks = sinks.first(std::min(sinks.size(), Fused::most_outputs));
    Fused stage{domain, 0, {}, {}, op_.positions};
    std::map<int, int> numbers;
    Tensors inputs;
    std::vector<TensorType> types;
    for (const int sink : sinks) {
      const Instruction& step = op_.program[sink];
      const bool is_store = step.code == Opcode::store;
      const DType dtype = is_store ? step.type : at_least_f32(step.type);
      const int value = copy_into(stage, is_store ? step.arguments[0] : sink, numbers, inputs);
      stage.add({Opcode::store, dtype, {value}, std::ssize(types)});
      stage.outputs.push_back({dtype});
      const std::uint64_t axes = is_reduction(step.code) || is_uniform_[sink] ? reduced : 0;
      stage.reduced |= axes;
      types.push_back({reduced_shape(domain, axes), dtype});
    }
    const Tensors results = Trace::active()->record(stage, inputs, types);
    for (std::size_t i = 0; i < sinks.size(); ++i) {
      const Instruction& step = op_.program[sinks[i]];
      if (step.code == Opcode::store)
        note_stored(step, results[i]);
      else
        known_[sinks[i]] = results[i];
    }
  }

  Fused op_;
  Shape rows_;
  std::vector<bool> is_uniform_;
  /// Whether the work on rows stays with the reductions that it follows. A backend that declines
  /// such a stage gets it split again.
  bool joins_rows_;
  /// How many reductions, one after another, each instruction waits for.
  std::vector<int> levels_;
  /// What is in memory: by instruction, and by output.
  std::map<int, Tensor> known_;
  std::map<int64_t, Tensor> stored_;
};

}  // namespace

TensorFunction in_stages(const Fused& op, bool /*declined*/) {
  if (!op.reads_reductions() && !sums_across(op)) return nullptr;
  return [op](const Tensors& inputs) { return Stages(op, inputs).results(); };
}

}  // namespace tarn
