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
    is_uniform_ = op_.uniform();
    for (const Instruction& step : op_.program) {
      if (step.code == Opcode::load)
        known_[static_cast<int>(levels_.size())] = inputs[step.immediate];
      int level = 0;
      for (const int argument : arguments_of(step)) level = std::max(level, levels_[argument]);
      levels_.push_back(level + (is_reduction(step.code) ? 1 : 0));
    }
  }

  Tensors results() && {
    for (int level = 0; level <= std::ranges::max(levels_); ++level) run_level(level);
    Tensors outputs;
    for (const auto& [number, output] : stored_) outputs.push_back(output);
    return outputs;
  }

 private:
  static std::span<const int> arguments_of(const Instruction& step) {
    return std::span(step.arguments).first(argument_count(step.code));
  }

  /// Whether the instruction computes one value for each row, at that level.
  bool works_on_rows(int i, int level) const {
    const Opcode code = op_.program[i].code;
    return is_uniform_[i] && levels_[i] == level && argument_count(code) > 0 && !is_reduction(code);
  }

  void run_level(int level) {
    std::vector<int> on_rows, on_elements, across;
    for (int i = 0; const Instruction& step : op_.program) {
      if (step.code == Opcode::store && levels_[i] == level) {
        const int value = step.arguments[0];
        // A stage of its own would only copy it.
        if (is_reduction(op_.program[value].code))
          stored_[step.immediate] = known_.at(value).to(step.type);
        else
          (is_uniform_[i] ? on_rows : on_elements).push_back(i);
      }
      if (is_reduction(step.code) && levels_[i] == level + 1)
        (step.code == Opcode::sum_across ? across : on_elements).push_back(i);
      for (const int argument : arguments_of(step)) {
        if (works_on_rows(argument, level) && !works_on_rows(i, level) &&
            std::ranges::count(on_rows, argument) == 0)
          on_rows.push_back(argument);
      }
      ++i;
    }
    run(on_rows, rows_, 0);
    run(on_elements, op_.domain, op_.reduced);
    run(across, op_.domain, long_axes(op_.domain) ^ op_.reduced);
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
    for (int& argument : std::span(step.arguments).first(argument_count(step.code)))
      argument = copy_into(stage, argument, numbers, inputs);
    return numbers[i] = stage.add(step);
  }

  /// `sinks` are stores, or values that later stages need. Those keep all the bits that they have.
  void run(std::span<const int> sinks, const Shape& domain, std::uint64_t reduced) {
    if (sinks.empty()) return;
    if (sinks.size() > Fused::most_outputs)
      run(sinks.subspan(Fused::most_outputs), domain, reduced);
    sinks = sinks.first(std::min(sinks.size(), Fused::most_outputs));
    Fused stage{domain, 0, {}, {}, domain == op_.domain ? op_.positions : std::vector<Shape>()};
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
      if (is_reduction(step.code)) stage.reduced = reduced;
      types.push_back({reduced_shape(domain, is_reduction(step.code) ? reduced : 0), dtype});
    }
    const Tensors results = Trace::active()->record(stage, inputs, types);
    for (std::size_t i = 0; i < sinks.size(); ++i) {
      const Instruction& step = op_.program[sinks[i]];
      (step.code == Opcode::store ? stored_[step.immediate] : known_[sinks[i]]) = results[i];
    }
  }

  Fused op_;
  Shape rows_;
  std::vector<bool> is_uniform_;
  /// How many reductions, one after another, each instruction waits for.
  std::vector<int> levels_;
  /// What is in memory: by instruction, and by output.
  std::map<int, Tensor> known_;
  std::map<int64_t, Tensor> stored_;
};

}  // namespace

TensorFunction in_stages(const Fused& op, bool /*declined*/) {
  if (!op.reads_reductions() &&
      std::ranges::count(op.program, Opcode::sum_across, &Instruction::code) == 0)
    return nullptr;
  return [op](const Tensors& inputs) { return Stages(op, inputs).results(); };
}

}  // namespace tarn
