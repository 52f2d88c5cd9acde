#include "backends/cuda/fused/fused.hpp"

#include <algorithm>
#include <mutex>

#include "backends/cuda/fused/design.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace {

using fused::Design;

constexpr int widest_vector = 8;

/// The launch of one design, and those that finish its reductions.
class Launches {
 public:
  Launches(const Gpu& gpu, const Fused& op, int widest) : gpu_(gpu), design_(gpu, op, widest) {
    for (const bool accumulated : {false, true}) leave_partial(accumulated);
    for (Finish& finish : finishes_)
      finish.scratch_at = append_scratch(scratch_bytes_, finish.kernel.scratch_bytes);
    words_ = design_.words();
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }

  bool can_take(const Buffers& buffers) const {
    const auto are_aligned = [&](const std::vector<Fused::Operand>& operands,
                                 const auto& pointers) {
      for (std::size_t i = 0; const auto& [dtype, strides] : operands) {
        const auto address = reinterpret_cast<std::uintptr_t>(pointers[i++]);
        if (strides.back() == 1 && (address & 15 & (design_.width * size_of(dtype) - 1)) != 0)
          return false;
      }
      return true;
    };
    return are_aligned(design_.op.inputs, buffers.in) &&
           are_aligned(design_.op.outputs, buffers.out);
  }

  void warm_up() const {
    function();
    for (const Finish& finish : finishes_) finish.kernel.warm_up();
  }

  void run(const Buffers& buffers) const {
    const std::size_t inputs = design_.op.inputs.size();
    std::array<const void*, Fused::most_inputs + Fused::most_outputs> pointers{};
    std::ranges::copy(buffers.out, std::copy_n(buffers.in.begin(), inputs, pointers.begin()));
    for (const Finish& finish : finishes_) {
      for (const auto& [output, at] : finish.partials)
        pointers.at(inputs + output) = advanced(buffers.scratch, at);
    }
    function().launch(design_.grid(), buffers.stream, pointers, words_.front());
    for (const Finish& finish : finishes_) {
      Buffers rest{.scratch = advanced(buffers.scratch, finish.scratch_at),
                   .stream = buffers.stream};
      for (std::size_t i = 0; const auto& [output, at] : finish.partials) {
        rest.in.at(i) = pointers.at(inputs + output);
        rest.out.at(i++) = buffers.out.at(output);
      }
      finish.kernel.run(rest);
    }
  }

 private:
  struct Finish {
    /// Each output's number, and where in the scratch its partial results are.
    std::vector<std::pair<int64_t, int64_t>> partials;
    Kernel kernel{};
    int64_t scratch_at = 0;
  };

  /// Where several blocks share a reduction, each stores its part, and another program merges
  /// those. Unlike atomics, that gives the same result every time.
  void leave_partial(bool accumulated) {
    Fused& op = design_.op;
    Shape result = op.domain;
    for (int axis = 0; axis < result.rank(); ++axis) {
      if ((axis < design_.row_rank) == accumulated) result[axis] = 1;
    }
    Shape dense = TensorType{result}.strides();
    for (int axis = 0; axis < result.rank(); ++axis) dense[axis] *= result[axis] > 1 ? 1 : 0;
    const auto after = [](int64_t first, Shape rest) {
      rest.insert(rest.begin(), first);
      return rest;
    };

    Fused merge{{}, 1};
    Finish finish{};
    for (Instruction& store : op.program) {
      if (store.code != Opcode::store) continue;
      const Instruction& reduction = op.program[store.arguments[0]];
      if (op.reduced == 0 || !is_reduction(reduction.code) ||
          design_.accumulates(reduction) != accumulated || design_.parts(reduction) == 1)
        continue;
      const DType wide = at_least_f32(reduction.type);
      Fused::Operand& output = op.outputs[store.immediate];
      const int64_t number = std::ssize(merge.inputs);
      merge.domain = after(design_.parts(reduction), result);
      merge.inputs.push_back({wide, after(result.elements(), dense)});
      merge.outputs.push_back({output.dtype, after(0, output.strides)});
      const int merged =
          merge.add({reduction.code == Opcode::sum_across ? Opcode::sum : reduction.code,
                     wide,
                     {merge.add({Opcode::load, wide, {}, number})}});
      merge.add({Opcode::store, output.dtype, {merged}, number});
      finish.partials.emplace_back(
          store.immediate, append_scratch(scratch_bytes_, merge.domain.elements() * size_of(wide)));
      output = {wide, dense};
      store.type = wide;
    }
    if (finish.partials.empty()) return;
    finish.kernel = std::get<Kernel>(kernel_for(gpu_, merge));
    finishes_.push_back(std::move(finish));
  }

  const Function& function() const {
    const std::scoped_lock lock(mutex_);
    return function_ ? *function_ : function_.emplace(gpu_, design_.source());
  }

  Gpu gpu_;
  Design design_;
  std::vector<int64_t> words_;
  std::vector<Finish> finishes_;
  int64_t scratch_bytes_ = 0;
  mutable std::mutex mutex_;
  mutable std::optional<Function> function_;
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
                .warm_up = [wide] { wide->warm_up(); }};
}

}  // namespace tarn::cuda
