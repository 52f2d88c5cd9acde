#include "backends/simd/fused/interpreter.hpp"

#include <cstring>

#include "backends/simd/fused/schedule.hpp"
#include "backends/simd/threads.hpp"
#include "core/src/scratch.hpp"
#include "core/src/strided.hpp"

namespace tarn::simd {
namespace {

using fused::Access, fused::register_type, fused::Schedule, fused::Step, fused::Width;
using Kind = Step::Kind;

/// Or the processor would read ahead from one thread's registers into the next one's.
constexpr int64_t gap_between_threads = 8192;

Number read(const void* values, DType dtype, int64_t i) {
  if (register_type(dtype) == DType::i64)
    return {.integer = static_cast<const int64_t*>(values)[i]};
  const double value = dtype == DType::f64 ? static_cast<const double*>(values)[i]
                                           : static_cast<const float*>(values)[i];
  return {value, value != 0 ? 1 : 0};
}

void write(Number number, void* values, DType dtype, int64_t i) {
  if (dtype == DType::f64)
    static_cast<double*>(values)[i] = number.real;
  else if (register_type(dtype) == DType::i64)
    static_cast<int64_t*>(values)[i] = number.integer;
  else
    static_cast<float*>(values)[i] = dtype == DType::boolean ? static_cast<float>(number.integer)
                                                             : static_cast<float>(number.real);
}

/// Totals are kept in f64 or i64, so this merges values of that type.
Instruction on_totals(const Instruction& reduction) {
  return {reduction.code, register_type(reduction.type) == DType::i64 ? DType::i64 : DType::f64};
}

/// Merges `count` values that f32 cannot hold, from `first` on.
Number total_of(const Instruction& reduction, const void* values, int64_t first, int64_t count) {
  // Every lookup checks the range of its indices like this.
  const bool finds_extreme = reduction.code == Opcode::minimum || reduction.code == Opcode::maximum;
  if (finds_extreme && register_type(reduction.type) == DType::i64 && count > 0) {
    const std::span integers(static_cast<const int64_t*>(values) + first, count);
    return {.integer = reduction.code == Opcode::minimum ? std::ranges::min(integers)
                                                         : std::ranges::max(integers)};
  }
  Number total = neutral(reduction);
  for (int64_t i = first; i < first + count; ++i)
    total = evaluate(reduction, reduction.type, total, read(values, reduction.type, i));
  return total;
}

/// What one thread knows of a value.
struct Slot {
  void* values = nullptr;
  /// For a register that may stay for the next tile, where it was filled from and how much.
  const void* source = nullptr;
  int64_t count = 0;
  bool has_changed = true;
};

/// Runs tiles on one thread.
class Machine {
 public:
  Machine(const Schedule& schedule, const Arithmetic& arithmetic, const Buffers& buffers,
          std::byte* scratch)
      : schedule_(schedule),
        steps_(schedule.steps),
        arithmetic_(arithmetic),
        buffers_(buffers),
        registers_(scratch),
        slots_(reinterpret_cast<Slot*>(scratch + schedule.register_bytes)) {
    std::uninitialized_default_construct_n(slots_, steps_.size());
  }

  /// `totals` are those of the tile's part, for each accumulating step in turn.
  void run(int64_t tile, double* totals) {
    const Shape& domain = schedule_.op.domain;
    for (auto axis = schedule_.tile_axes.rbegin(); axis != schedule_.tile_axes.rend(); ++axis) {
      const int64_t along = schedule_.tiles_along(*axis);
      corner_[*axis] = tile % along * schedule_.tile[*axis];
      tile /= along;
    }
    const int split = schedule_.split_axis;
    elements_ = whole_tile_ / schedule_.tile[split] *
                std::min(schedule_.tile[split], domain[split] - corner_[split]);
    rows_ = elements_ / schedule_.row_length;
    totals_ = totals;
    for (std::size_t i = 0; i < steps_.size(); ++i) run(steps_[i], slots_[i]);
  }

 private:
  int64_t count_of(const Step& step) const {
    return step.width == Width::full ? elements_ : step.width == Width::row ? rows_ : 1;
  }

  int64_t offset_of(const Step& step) const {
    int64_t offset = 0;
    for (int axis = 0; axis <= schedule_.split_axis; ++axis)
      offset += corner_[axis] * step.strides[axis];
    return offset;
  }

  void* memory_of(const Step& step) const {
    const int64_t operand = step.instruction.immediate;
    void* first =
        step.kind == Kind::load ? const_cast<void*>(buffers_.in[operand]) : buffers_.out[operand];
    return advanced(first, offset_of(step) * size_of(step.instruction.type));
  }

  template <class T = void>
  const T* argument(const Step& step, int i = 0) const {
    return static_cast<const T*>(slots_[step.instruction.arguments[i]].values);
  }
  DType argument_type(const Step& step, int i = 0) const {
    return steps_[step.instruction.arguments[i]].instruction.type;
  }

  /// Whether the register holds other values than `count` from `source`, as it will once it is
  /// filled.
  static bool needs_filling(Slot& slot, const void* source, int64_t count) {
    slot.has_changed = slot.source != source || slot.count < count;
    slot.source = source;
    if (slot.has_changed) slot.count = count;
    return slot.has_changed;
  }

  void run(const Step& step, Slot& slot) {
    const int64_t count = count_of(step);
    const DType dtype = step.instruction.type;
    slot.values = registers_ + step.register_at;
    switch (step.kind) {
      case Kind::load:
        if (void* memory = memory_of(step); step.is_in_place)
          slot.values = memory;
        else if (needs_filling(slot, memory, count))
          step.access.load(arithmetic_, dtype, memory, slot.values, count);
        return;
      case Kind::constant:
        if (needs_filling(slot, this, 1))
          write(evaluate(step.instruction, dtype), slot.values, dtype, 0);
        return;
      case Kind::position:
        return step.access.number(offset_of(step), static_cast<int64_t*>(slot.values), count);
      case Kind::store: return store(step);
      case Kind::map: return map(step, slot);
      case Kind::evaluate: return evaluate_each(step, slot);
      case Kind::random:
        return arithmetic_.random(argument<int64_t>(step, 0), argument<int64_t>(step, 1),
                                  static_cast<float*>(slot.values), count);
      case Kind::fold: return fold(step, slot);
      case Kind::spread: return spread(step, slot);
      case Kind::accumulate: return accumulate(step, slot);
    }
  }

  void store(const Step& step) const {
    const Step& value = steps_[step.instruction.arguments[0]];
    if (value.kind == Kind::accumulate || value.stored_by == &step - steps_.data()) return;
    step.access.store(arithmetic_, value.instruction.type, argument(step), step.instruction.type,
                      memory_of(step), count_of(step));
  }

  void map(const Step& step, Slot& slot) const {
    if (step.stored_by >= 0) slot.values = memory_of(steps_[step.stored_by]);
    Wanted wanted{static_cast<const char*>(slot.values), 0};
    if (const auto [number, part, parts] = step.prefetch; number >= 0) {
      const Step& stream = steps_[number];
      const int64_t size = size_of(stream.instruction.type);
      const int shift = std::countr_zero<unsigned>(parts);
      wanted = {static_cast<const char*>(memory_of(stream)) +
                    (stream.next_tile + (elements_ * part >> shift)) * size,
                size * 8 >> shift};
    }
    step.map({{argument<float>(step, 0), argument<float>(step, 1), argument<float>(step, 2)},
              static_cast<float*>(slot.values),
              count_of(step),
              wanted});
  }

  void evaluate_each(const Step& step, const Slot& slot) const {
    for (int64_t i = 0; i < count_of(step); ++i) {
      std::array<Number, 3> numbers{};
      for (int j = 0; j < argument_count(step.instruction.code); ++j)
        numbers[j] = read(argument(step, j), argument_type(step, j), i);
      write(evaluate(step.instruction, argument_type(step), numbers[0], numbers[1], numbers[2]),
            slot.values, step.instruction.type, i);
    }
  }

  void fold(const Step& step, const Slot& slot) const {
    const DType dtype = step.instruction.type;
    const int64_t length = schedule_.row_length;
    if (register_type(dtype) == DType::f32)
      return arithmetic_.fold(step.instruction.code, argument<float>(step), rows_, length,
                              static_cast<float*>(slot.values));
    for (int64_t row = 0; row < rows_; ++row)
      write(total_of(step.instruction, argument(step), row * length, length), slot.values, dtype,
            row);
  }

  void spread(const Step& step, Slot& slot) const {
    const int from = step.instruction.arguments[0];
    if (slots_[from].has_changed) slot.source = nullptr;
    if (!needs_filling(slot, this, count_of(step))) return;
    const int64_t rows = count_of(steps_[from]);
    const int64_t length = count_of(step) / rows;
    if (register_type(step.instruction.type) == DType::f32)
      return arithmetic_.spread(argument<float>(step), rows, length,
                                static_cast<float*>(slot.values));
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < length; ++i)
        std::memcpy(advanced(slot.values, (row * length + i) * 8),
                    advanced(argument(step), row * 8), 8);
    }
  }

  void accumulate(const Step& step, const Slot& slot) {
    double* totals = std::exchange(totals_, totals_ + total_count_) + offset_of(step);
    const Instruction merge = on_totals(step.instruction);
    const auto add = [&](int64_t at, Number value) {
      write(evaluate(merge, merge.type, read(totals, merge.type, at), value), totals, merge.type,
            at);
    };
    const bool in_f32 = register_type(step.instruction.type) == DType::f32;
    const float* x = argument<float>(step);
    if (in_f32 && step.access.repeats_one_row()) {
      const int64_t length = std::min(step.access.run_length(), elements_);
      return arithmetic_.gather_columns(merge.code, x, elements_ / length, length, totals);
    }
    step.access.each_run(elements_, [&](int64_t offset, int64_t at, int64_t length) {
      if (in_f32 && step.access.step() == 1)
        return arithmetic_.gather_columns(merge.code, x + at, 1, length, totals + offset);
      if (in_f32 && step.access.step() == 0) {
        auto* total = static_cast<float*>(slot.values);
        arithmetic_.fold(merge.code, x + at, 1, length, total);
        return add(offset, {.real = *total});
      }
      if (step.access.step() == 0) return add(offset, total_of(merge, argument(step), at, length));
      for (int64_t i = 0; i < length; ++i)
        add(offset + i * step.access.step(), read(argument(step), step.instruction.type, at + i));
    });
  }

  const Schedule& schedule_;
  const std::vector<Step>& steps_;
  const Arithmetic& arithmetic_;
  const Buffers& buffers_;
  std::byte* registers_;
  Slot* slots_;
  int64_t whole_tile_ = schedule_.tile.elements();
  int64_t total_count_ = schedule_.totals_shape.elements();
  // Of the tile that is running.
  std::array<int64_t, 64> corner_{};
  int64_t elements_ = 0;
  int64_t rows_ = 0;
  double* totals_ = nullptr;
};

/// The totals of the accumulating steps, which lie in scratch as `[part][step][total]`.
class Totals {
 public:
  explicit Totals(const Schedule& schedule)
      : parts_(schedule.parts), count_(schedule.totals_shape.elements()) {
    std::vector<int64_t> numbers;
    for (const Step& step : schedule.steps) {
      numbers.push_back(std::ssize(merges_));
      if (step.kind == Kind::accumulate) merges_.push_back(on_totals(step.instruction));
      if (step.kind != Kind::store ||
          schedule.steps[step.instruction.arguments[0]].kind != Kind::accumulate)
        continue;
      const int64_t number = numbers[step.instruction.arguments[0]];
      stores_.push_back({number, step.instruction, Access(schedule.totals_shape, step.strides)});
    }
  }

  int64_t per_part() const { return std::ssize(merges_) * count_; }
  int64_t bytes() const { return checked_mul(parts_ * per_part(), 8); }

  void clear(double* totals) const {
    for (int64_t i = 0; i < parts_ * std::ssize(merges_); ++i) {
      const Instruction& merge = merges_[i % merges_.size()];
      const Number start = neutral(merge);
      std::fill_n(totals + i * count_, count_,
                  merge.type == DType::f64 ? start.real : std::bit_cast<double>(start.integer));
    }
  }

  /// Merges the parts in order, and stores the results.
  void finish(double* totals, const Arithmetic& arithmetic, const Buffers& buffers) const {
    for (int64_t i = per_part(); i < parts_ * per_part(); ++i) {
      const int64_t at = i % per_part();
      const Instruction& merge = merges_[at / count_];
      write(evaluate(merge, merge.type, read(totals, merge.type, at), read(totals, merge.type, i)),
            totals, merge.type, at);
    }
    for (const auto& [number, store, access] : stores_)
      access.store(arithmetic, merges_[number].type, totals + number * count_, store.type,
                   buffers.out[store.immediate], count_);
  }

 private:
  struct Store {
    int64_t number;
    Instruction instruction;
    Access access;
  };

  int64_t parts_;
  int64_t count_;
  std::vector<Instruction> merges_;
  std::vector<Store> stores_;
};

}  // namespace

Prepared interpreted(const Fused& op, const Arithmetic& arithmetic) {
  std::optional<Schedule> made = Schedule::of(op, arithmetic);
  if (!made) return Declined{"it needs rows that lie innermost and fit the cache"};
  const Totals totals(*made);
  const int64_t operands = std::ssize(op.inputs) + std::ssize(op.outputs);
  const Team team(
      made->groups * made->parts, op.domain.elements() * operands,
      made->register_bytes + std::ssize(made->steps) * int64_t{sizeof(Slot)} + gap_between_threads);
  Kernel kernel{made->row_length > 1 ? "fused rows" : "fused", {}, team.scratch_bytes()};
  const int64_t totals_at = append_scratch(kernel.scratch_bytes, totals.bytes());
  kernel.run = [schedule = *std::move(made), totals, team, totals_at,
                &arithmetic](const Buffers& buffers) {
    auto* all_totals = static_cast<double*>(advanced(buffers.scratch, totals_at));
    totals.clear(all_totals);
    team.run(buffers.scratch, [&](Range jobs, std::byte* scratch) {
      Machine machine(schedule, arithmetic, buffers, scratch);
      const int64_t each = schedule.tiles_per_group;
      for (int64_t job = jobs.begin; job < jobs.end; ++job) {
        const int64_t part = job % schedule.parts;
        const int64_t first = job / schedule.parts * each;
        for (int64_t tile = each * part / schedule.parts; tile < each * (part + 1) / schedule.parts;
             ++tile)
          machine.run(first + tile, all_totals + part * totals.per_part());
      }
    });
    totals.finish(all_totals, arithmetic, buffers);
  };
  return kernel;
}

}  // namespace tarn::simd
