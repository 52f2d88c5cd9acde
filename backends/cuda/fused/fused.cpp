#include "backends/cuda/fused/fused.hpp"

#include <algorithm>

#include "backends/cuda/aligned.hpp"
#include "backends/cuda/fused/design.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace {

using fused::Design;

constexpr int widest_vector = 8;

Shape preceded(int64_t first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

/// The operands of `op` on `shape`, after a new axis that is reduced. It has no program.
Fused with_first_axis(const Fused& op, const Shape& shape, int64_t length) {
  Fused wider{preceded(length, shape), 1, op.inputs, op.outputs, op.positions};
  for (Shape* strides : all_strides(wider)) *strides = preceded(0, *strides);
  return wider;
}

/// The strides of operands that it never touches must have no say in its design.
Fused with_idle_operands_still(const Fused& op) {
  Fused still = op;
  for (Shape* strides : all_strides(still)) std::ranges::fill(*strides, 0);
  for (const Instruction& step : op.program) {
    const int64_t number = step.immediate;
    if (step.code == Opcode::load) still.inputs[number] = op.inputs[number];
    if (step.code == Opcode::store) still.outputs[number] = op.outputs[number];
    if (step.code == Opcode::position) still.positions[number] = op.positions[number];
  }
  return still;
}

/// The launch of one design, and those that finish its reductions.
class Launches {
 public:
  Launches(const Gpu& gpu, const Fused& op, int widest)
      : gpu_(gpu),
        design_(gpu, op, widest),
        inputs_(op.inputs.size()),
        outputs_(op.outputs.size()) {
    for (const bool accumulated : {false, true}) leave_partial(accumulated);
    for (Finish& finish : finishes_)
      finish.scratch_at = append_scratch(scratch_bytes_, finish.kernel.scratch_bytes);
    words_ = design_.words();
    function_ = {gpu, design_.source()};
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }

  bool can_take(const Buffers& buffers) const {
    const auto are_aligned = [&](std::span<const Fused::Operand> operands, const auto& pointers) {
      for (std::size_t i = 0; const auto& [dtype, strides] : operands) {
        if (!is_aligned(pointers[i++], strides.back() == 1 ? design_.width * size_of(dtype) : 1))
          return false;
      }
      return true;
    };
    return are_aligned(design_.op.inputs, buffers.in) &&
           are_aligned(std::span(design_.op.outputs).first(outputs_), buffers.out);
  }

  void warm_up() const {
    function_.get();
    for (const Finish& finish : finishes_) finish.kernel.warm_up();
  }

  void run(const Buffers& buffers) const {
    std::array<const void*, Fused::most_inputs + Fused::most_outputs> pointers{};
    auto* next = std::copy_n(buffers.out.begin(), outputs_,
                             std::copy_n(buffers.in.begin(), inputs_, pointers.begin()));
    for (const Finish& finish : finishes_) {
      for (const int64_t at : finish.partials) *next++ = advanced(buffers.scratch, at);
    }
    function_.get().launch(design_.grid(), buffers.stream, pointers, words_.front());
    for (const Finish& finish : finishes_) {
      Buffers rest = buffers;
      rest.scratch = advanced(buffers.scratch, finish.scratch_at);
      for (std::size_t i = inputs_; const int64_t at : finish.partials)
        rest.in.at(i++) = advanced(buffers.scratch, at);
      finish.kernel.run(rest);
    }
  }

 private:
  /// It has the operands of the whole, and the partial results as further inputs.
  struct Finish {
    /// Where in the scratch those are.
    std::vector<int64_t> partials;
    Kernel kernel{};
    int64_t scratch_at = 0;
  };

  /// Where several blocks share a reduction, each stores its part. Another program merges those,
  /// and does what follows from them. Unlike atomics, that gives the same result every time.
  void leave_partial(bool accumulated) {
    Fused& op = design_.op;
    const int64_t parts = accumulated ? design_.row_blocks : design_.segments;
    if (op.reduced == 0 || parts == 1) return;
    Shape result = op.domain;
    for (int axis = 0; axis < result.rank(); ++axis) {
      if ((axis < design_.row_rank) == accumulated) result[axis] = 1;
    }
    Shape dense = TensorType{result}.strides();
    for (int axis = 0; axis < result.rank(); ++axis) dense[axis] *= result[axis] > 1 ? 1 : 0;

    Fused merge = with_first_axis(op, result, parts);
    merge.outputs.resize(outputs_);
    Finish finish{};
    std::vector<int> numbers;
    std::vector<bool> is_late;
    std::vector<Instruction> early, stores;
    for (Instruction step : op.program) {
      const bool is_split = is_reduction(step.code) && design_.accumulates(step) == accumulated;
      const bool follows = std::ranges::any_of(step.used(), [&](int i) { return is_late[i]; });
      is_late.push_back(is_split || follows);
      // What nothing stores is dropped below.
      early.push_back(follows ? Instruction{Opcode::constant, step.type} : step);
      for (int& argument : step.used()) argument = numbers[argument];
      if (is_split) {
        const DType wide = at_least_f32(step.type);
        stores.push_back(
            {Opcode::store, wide, {static_cast<int>(numbers.size())}, std::ssize(op.outputs)});
        op.outputs.push_back({wide, dense});
        finish.partials.push_back(
            append_scratch(scratch_bytes_, parts * result.elements() * size_of(wide)));
        step = {step.code == Opcode::sum_across ? Opcode::sum : step.code,
                step.type,
                {merge.add({Opcode::load, wide, {}, std::ssize(merge.inputs)})}};
        merge.inputs.push_back({wide, preceded(result.elements(), dense)});
      }
      numbers.push_back(step.code != Opcode::store || follows ? merge.add(step) : -1);
    }
    if (finish.partials.empty()) return;
    early.insert(early.end(), stores.begin(), stores.end());
    op.program = early;
    op = without_dead(std::move(op));
    finish.kernel =
        std::get<Kernel>(kernel_for(gpu_, with_idle_operands_still(without_dead(merge))));
    finishes_.push_back(std::move(finish));
  }

  Gpu gpu_;
  Design design_;
  std::size_t inputs_, outputs_;
  std::vector<int64_t> words_;
  std::vector<Finish> finishes_;
  int64_t scratch_bytes_ = 0;
  LazyFunction function_;
};

}  // namespace

Prepared kernel_for(const Gpu& gpu, const Fused& op) {
  const Fused simplified = op.simplified();
  if (auto declined = Design::objection(simplified)) return *declined;
  const auto wide = std::make_shared<const Launches>(gpu, simplified, widest_vector);
  const auto unaligned = std::make_shared<const Launches>(gpu, simplified, 1);
  return Kernel{.name = "fused",
                .run =
                    [=](const Buffers& buffers) {
                      (wide->can_take(buffers) ? wide : unaligned)->run(buffers);
                    },
                .scratch_bytes = std::max(wide->scratch_bytes(), unaligned->scratch_bytes()),
                .warm_up = [wide] { wide->warm_up(); },
                .stores_rows_once = true};
}

}  // namespace tarn::cuda
