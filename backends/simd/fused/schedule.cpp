#include "backends/simd/fused/schedule.hpp"

#include <algorithm>
#include <map>

#include "core/src/ops/fused.hpp"
#include "core/src/strided.hpp"

namespace tarn::simd::fused {
namespace {

using Kind = Step::Kind;

/// A handful of registers this long fit the first-level cache.
constexpr int64_t tile_elements = 1024;
/// And this long, the second-level one.
constexpr int64_t longest_row = 1 << 16;
constexpr int64_t most_parts = 64;

void choose_tile(Schedule& schedule) {
  const Shape& domain = schedule.op.domain;
  schedule.tile = Shape(domain.size(), 1);
  const int64_t room = std::max(tile_elements, schedule.row_length);
  int64_t inside = 1;
  int axis = domain.rank() - 1;
  for (; axis > 0 && inside * domain[axis] <= room; --axis)
    inside *= schedule.tile[axis] = domain[axis];
  schedule.split_axis = axis;
  schedule.tile[axis] = std::min(domain[axis], room / inside);
}

/// `summed` are the axes that accumulating steps reduce.
void order_tiles(Schedule& schedule, std::uint64_t summed, bool accumulates) {
  const Shape& domain = schedule.op.domain;
  schedule.totals_shape = reduced_shape(domain, summed);
  for (const bool shares : {false, true}) {
    for (int axis = 0; axis <= schedule.split_axis; ++axis) {
      if ((!accumulates || (summed >> axis & 1) != 0) != shares) continue;
      schedule.tile_axes.push_back(axis);
      (shares ? schedule.tiles_per_group : schedule.groups) *= schedule.tiles_along(axis);
    }
  }
  // Without totals, tiles are shared out in any way. With them, a part must be worth its own.
  schedule.parts = accumulates ? std::clamp<int64_t>(schedule.tiles_per_group / 32, 1,
                                                     ceil_div(most_parts, schedule.groups))
                               : schedule.tiles_per_group;
}

class StepMaker {
 public:
  StepMaker(Schedule& schedule, const Arithmetic& arithmetic)
      : schedule_(schedule), steps_(schedule.steps), arithmetic_(arithmetic) {}

  /// Returns the number of the value, in a program whose arguments are numbered likewise.
  int add(Instruction instruction, bool is_uniform) {
    const Fused& op = schedule_.op;
    const Opcode code = instruction.code;
    const Width width = is_uniform && schedule_.row_length > 1 ? Width::row : Width::full;
    if (code == Opcode::constant) return push({Kind::constant, instruction, Width::scalar});
    if (code == Opcode::position)
      return push(
          moving({Kind::position, instruction, width}, op.positions[instruction.immediate]));
    if (code == Opcode::load) return add_load(instruction, width);
    if (code == Opcode::store) return add_store(instruction, width);
    if (!is_reduction(code)) return add_computation(instruction, width);

    instruction.arguments[0] = widened(instruction.arguments[0], Width::full);
    if (code != Opcode::sum_across && schedule_.row_length > 1)
      return push({Kind::fold, instruction, Width::row});
    return push(moving({Kind::accumulate, instruction, Width::full},
                       stretched(Strided::dense({schedule_.totals_shape}), op.domain).strides));
  }

 private:
  int push(Step step) {
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }

  Step moving(Step step, const Shape& strides) const {
    step.strides = strides;
    const int fastest = schedule_.tile_axes.back();
    step.next_tile = strides[fastest] * schedule_.tile[fastest];
    step.access =
        Access(step.width == Width::row ? reduced_shape(schedule_.tile, schedule_.op.reduced)
                                        : schedule_.tile,
               strides);
    return step;
  }

  bool has_one_row() const { return schedule_.tile.elements() == schedule_.row_length; }

  /// Whether a vector loop of that width can take the value as one number.
  bool is_one_number(int value, Width width) const {
    const Width own = steps_[value].width;
    return own != width && (own == Width::scalar || has_one_row());
  }

  int widened(int value, Width width) {
    if (steps_[value].width == width) return value;
    const auto [known, is_new] = spread_.try_emplace({value, width});
    if (is_new)
      known->second =
          push({Kind::spread, {Opcode::cast, steps_[value].instruction.type, {value}}, width});
    return known->second;
  }

  int add_load(const Instruction& instruction, Width width) {
    Step step = moving({Kind::load, instruction, width},
                       schedule_.op.inputs[instruction.immediate].strides);
    if (step.access.is_one_element()) step.width = Width::scalar;
    step.is_in_place =
        step.access.is_contiguous() && register_type(instruction.type) == instruction.type;
    return push(std::move(step));
  }

  int add_store(Instruction instruction, Width width) {
    const Shape& strides = schedule_.op.outputs[instruction.immediate].strides;
    if (steps_[instruction.arguments[0]].kind == Kind::accumulate)
      return push({.kind = Kind::store,
                   .instruction = instruction,
                   .width = Width::scalar,
                   .strides = strides});
    // A value that is the same along a row may still go to every element.
    if (strides.back() != 0) width = Width::full;
    instruction.arguments[0] = widened(instruction.arguments[0], width);
    const int store = push(moving({Kind::store, instruction, width}, strides));
    Step& value = steps_[instruction.arguments[0]];
    if (value.kind == Kind::map && value.stored_by < 0 && instruction.type == DType::f32 &&
        steps_[store].access.is_contiguous())
      value.stored_by = store;
    return store;
  }

  int add_computation(Instruction instruction, Width width) {
    const std::span arguments = instruction.used();
    const DType from = steps_[arguments.back()].instruction.type;
    const bool in_f32 = register_type(instruction.type) == DType::f32 &&
                        register_type(from) == DType::f32 &&
                        (instruction.code != Opcode::cast || instruction.type != DType::boolean);
    if (in_f32 && instruction.code == Opcode::cast &&
        (instruction.type == DType::f32 || from == DType::boolean))
      return arguments[0];
    const bool has_map =
        in_f32 && arithmetic_.map_for(instruction.code, instruction.type, 0) != nullptr;

    unsigned scalars = 0;
    const unsigned all = (1U << arguments.size()) - 1;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (has_map && is_one_number(arguments[i], width) && (scalars | 1U << i) != all)
        scalars |= 1U << i;
      else
        arguments[i] = widened(arguments[i], width);
    }
    const Kind kind = has_map                              ? Kind::map
                      : instruction.code == Opcode::random ? Kind::random
                                                           : Kind::evaluate;
    return push({.kind = kind,
                 .instruction = instruction,
                 .width = width,
                 .map = has_map ? arithmetic_.map_for(instruction.code, instruction.type, scalars)
                                : nullptr});
  }

  Schedule& schedule_;
  std::vector<Step>& steps_;
  const Arithmetic& arithmetic_;
  std::map<std::pair<int, Width>, int> spread_;
};

/// An output may be an input's own memory, so a result goes straight there only once every input
/// that is laid out like it has been read for the last time.
void protect_inputs(std::vector<Step>& steps) {
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].stored_by < 0) continue;
    const auto may_be_output = [&, &store = steps[steps[i].stored_by]](const Step& step) {
      return step.kind == Kind::load && step.is_in_place && step.strides == store.strides;
    };
    for (const Step& later : std::span(steps).subspan(i + 1)) {
      if (may_be_output(later) || std::ranges::any_of(later.instruction.used(), [&](int argument) {
            return may_be_output(steps[argument]);
          }))
        steps[i].stored_by = -1;
    }
  }
}

/// Loads and what is spread from them keep registers of their own, so that they can stay for the
/// next tile. Computed values reuse those that are free.
void assign_registers(Schedule& schedule) {
  std::vector<Step>& steps = schedule.steps;
  std::vector<std::size_t> last_use(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const int argument : steps[i].instruction.used()) last_use[argument] = i;
  }
  const auto bytes_of = [&](const Step& step) {
    const int64_t count =
        step.width == Width::scalar
            ? 1
            : schedule.tile.elements() / (step.width == Width::row ? schedule.row_length : 1);
    return round_up(count * size_of(register_type(step.instruction.type)), 64);
  };
  const auto is_shared = [](const Step& step) {
    return step.kind == Kind::map && step.stored_by < 0;
  };
  std::multimap<int64_t, int64_t> free;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Step& step = steps[i];
    for (const int argument : step.instruction.used()) {
      if (last_use[argument] != i || !is_shared(steps[argument])) continue;
      free.emplace(bytes_of(steps[argument]), steps[argument].register_at);
      // It may be an argument twice.
      last_use[argument] = 0;
    }
    if (step.is_in_place || step.stored_by >= 0 || step.kind == Kind::store) continue;
    const auto found = is_shared(step) ? free.find(bytes_of(step)) : free.end();
    step.register_at =
        found != free.end()
            ? free.extract(found).mapped()
            : std::exchange(schedule.register_bytes, schedule.register_bytes + bytes_of(step));
  }
}

/// Memory and arithmetic overlap only if the loops ask for the next tile while they work on this
/// one.
void assign_prefetches(std::vector<Step>& steps) {
  std::vector<int> streams;
  for (int i = 0; i < std::ssize(steps); ++i) {
    const Step& step = steps[i];
    const bool is_stream = (step.kind == Kind::load || step.kind == Kind::store) &&
                           step.width == Width::full && step.access.is_contiguous();
    if (is_stream && std::ranges::count(step.strides, 0) == 0) streams.push_back(i);
  }
  std::vector<Step*> loops;
  for (Step& step : steps) {
    if (step.kind == Kind::map && step.width == Width::full) loops.push_back(&step);
  }
  const std::size_t count = std::min(streams.size(), loops.size());
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * loops.size() / count;
    const auto parts = static_cast<int>(
        std::bit_floor(std::min<std::size_t>((i + 1) * loops.size() / count - first, 8)));
    for (int part = 0; part < parts; ++part)
      loops[first + part]->prefetch = {streams[i], part, parts};
  }
}

}  // namespace

std::optional<Schedule> Schedule::of(const Fused& asked, const Arithmetic& arithmetic) {
  Schedule schedule{asked.simplified()};
  Fused& op = schedule.op;
  const int64_t row_length = reduced_shape(op.domain, ~op.reduced).elements();
  const bool has_rows = op.reduces(op.domain.rank() - 1) && row_length <= longest_row;
  if (!has_rows && (sums_across(op) || op.reads_reductions())) return std::nullopt;
  if (has_rows) {
    op = reordered(op, [&](int axis) { return op.reduces(axis); });
    schedule.row_length = row_length;
  }
  choose_tile(schedule);
  order_tiles(schedule, has_rows ? ~op.reduced : op.reduced,
              has_rows ? sums_across(op) : op.reduced != 0);

  StepMaker maker(schedule, arithmetic);
  const std::vector<bool> is_uniform = op.uniform();
  std::vector<int> values;
  for (Instruction instruction : op.program) {
    for (int& argument : instruction.used()) argument = values[argument];
    values.push_back(maker.add(instruction, is_uniform[values.size()]));
  }
  if (op.reduced == 0) protect_inputs(schedule.steps);
  assign_registers(schedule);
  assign_prefetches(schedule.steps);
  return schedule;
}

}  // namespace tarn::simd::fused
