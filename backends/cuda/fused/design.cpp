#include "backends/cuda/fused/design.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace tarn::cuda::fused {
namespace {

constexpr int vector_bytes = 16;
constexpr int most_threads = 1024;
/// What a thread of the largest block has registers for.
constexpr int most_held = 32;
/// A kernel's parameters are at most 4 KiB.
constexpr int64_t most_words = 450;

int power_of_two(int64_t least, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<int64_t>(least, most)));
}

bool reduces_along(const Fused& op) { return op.reduces(op.domain.rank() - 1); }

/// Whether it is worth keeping some operands in registers while the others go by. One alone comes
/// from the cache fast enough.
bool has_channel_operands(const Fused& op) {
  constexpr int64_t fewest_rows = 256;
  const auto is_per_channel = [](const Fused::Operand& input) {
    return input.strides.back() != 0 &&
           std::ranges::count(input.strides, 0) == input.strides.rank() - 1;
  };
  return op.domain.back() % 4 == 0 && op.domain.elements() >= fewest_rows * op.domain.back() &&
         std::ranges::count_if(op.inputs, is_per_channel) > 1;
}

bool goes_by_columns(const Fused& op) {
  return op.reduced != 0 ? !reduces_along(op) : has_channel_operands(op);
}

bool numbers_rows(const Fused& op, int axis) {
  if (op.reduced != 0) return op.reduces(axis) != reduces_along(op);
  return has_channel_operands(op) && axis < op.domain.rank() - 1;
}

void add_extent(std::vector<int64_t>& words, int64_t value) {
  const int shift = std::min(64 - std::countl_zero<std::uint64_t>(value - 1), 31);
  words.insert(
      words.end(),
      {value, (((int64_t{1} << shift) - std::min(value, int64_t{1} << shift)) << 32) / value + 1,
       shift});
}

/// Its bytes in the type that the kernel computes in.
int64_t word_of(Number number, DType dtype) {
  if (!is_floating(dtype)) return number.integer;
  return dtype == DType::f64 ? std::bit_cast<int64_t>(number.real)
                             : std::bit_cast<std::uint32_t>(static_cast<float>(number.real));
}

}  // namespace

std::optional<Declined> Design::objection(const Fused& simplified) {
  const Fused& op = simplified;
  // Each reduction may add an operand for its partial results.
  const auto inputs =
      std::ssize(op.inputs) + std::ranges::count_if(op.program, is_reduction, &Instruction::code);
  const auto operands = inputs + std::ssize(op.outputs) + std::ssize(op.positions);
  if ((operands + 3) * (op.domain.rank() + 1) + std::ssize(op.program) > most_words ||
      std::cmp_greater(inputs, Fused::most_inputs))
    return Declined{"it has too many operands, axes and instructions"};
  if (!op.needs_whole_rows() && !sums_across(op)) return std::nullopt;
  if (op.reduced != 0 && !reduces_along(op))
    return Declined{"its rows are not in the order of memory"};
  int64_t elements = 1;
  for (int axis = 0; axis < op.domain.rank(); ++axis)
    elements *= op.reduces(axis) ? op.domain[axis] : 1;
  if (op.reduced == 0 || elements > int64_t{most_threads} * most_held / (sums_across(op) ? 4 : 1))
    return Declined{"its rows do not fit in registers"};
  return std::nullopt;
}

Design::Design(const Gpu& gpu, const Fused& simplified, int widest)
    : op(reordered(simplified, [&](int axis) { return !numbers_rows(simplified, axis); })),
      by_columns(goes_by_columns(op)) {
  for (int axis = 0; axis < op.domain.rank(); ++axis) {
    row_rank += numbers_rows(op, axis) ? 1 : 0;
    (numbers_rows(op, axis) ? rows : length) *= op.domain[axis];
  }
  starts_early = gpu.architecture >= 90;
  choose_width(widest);
  length /= width;
  if (by_columns) {
    walk_down(gpu);
    return;
  }
  hold_rows();
  segments = ceil_div(length, int64_t{team} * vectors);
  row_blocks = ceil_div(rows, threads / team);
  // Few blocks leave few partial sums.
  if (sums_across(op))
    row_blocks = std::min<int64_t>(row_blocks, gpu.multiprocessors * std::max(1024 / threads, 2));
}

void Design::choose_width(int widest) {
  int64_t common = op.domain.back();
  int64_t narrowest = vector_bytes;
  for (const auto* operands : {&op.inputs, &op.outputs}) {
    for (const auto& [dtype, strides] : *operands) {
      if (strides.back() != 1) continue;
      narrowest = std::min(narrowest, size_of(dtype));
      for (const int64_t stride : std::span(strides).first(strides.size() - 1))
        common = std::gcd(common, stride);
    }
  }
  width = static_cast<int>(std::gcd(common, std::min<int64_t>(widest, vector_bytes / narrowest)));
}

void Design::hold_rows() {
  if (op.reduced == 0) {
    team = threads;
    vectors = width < 4 ? 4 : 2;
    return;
  }
  // A team within one warp needs no barrier, which is worth some more registers.
  const int values = length * width <= 32 * 24 && length * width > 32 * 16 ? 24 : 16;
  // Enough bytes must be in flight, but each tensor that stays in registers costs occupancy.
  const bool is_light = std::ranges::count_if(op.inputs, [](const Fused::Operand& input) {
                          return input.strides.back() != 0;
                        }) == 1;
  const int wanted = std::max(values / width, is_light && !loops() ? 4 : 1);
  const bool whole = op.needs_whole_rows() || sums_across(op);
  team = std::max(power_of_two(ceil_div(length, wanted), whole ? most_threads : threads),
                  power_of_two(length, 8));
  vectors = static_cast<int>(std::min<int64_t>(ceil_div(length, team), whole ? most_held : wanted));
  threads = std::max(team, whole ? 128 : threads);
}

void Design::walk_down(const Gpu& gpu) {
  constexpr int widest_team = 16;
  constexpr int loads_in_flight = 8;
  // Then one block takes all the rows, which saves merging the parts of several.
  const bool is_short = op.reduced != 0 && rows <= 2048;
  if (is_short) {
    team = std::max(power_of_two(length, 32), threads / power_of_two(rows, threads));
    // A small result has too few segments to keep the GPU busy, so more teams share each.
    while (team > 4 && rows / (threads / team) > 4 &&
           ceil_div(length, team) < gpu.multiprocessors * int64_t{4})
      team /= 2;
  } else {
    // Equal segments leave no thread idle, whatever the number of channels.
    const int64_t widest = width < 4 ? 32 : widest_team;
    vectors =
        static_cast<int>(std::min<int64_t>(width < 4 ? 8 / width : 1, ceil_div(length, widest)));
    const int64_t each = ceil_div(length, vectors);
    const int64_t cuts = ceil_div(each, widest);
    team = static_cast<int>(round_up(ceil_div(each, cuts), cuts > 1 ? 2 : 1));
    threads -= threads % team;
  }
  segments = ceil_div(length, int64_t{team} * vectors);

  // With narrow loads, only many threads can keep enough bytes in flight.
  least_blocks = width < 4 ? 0 : 2;
  const int64_t steps = ceil_div(rows, threads / team);
  const int64_t wave = std::max<int64_t>(
      int64_t{gpu.multiprocessors} * (least_blocks > 0 ? least_blocks : 8) / segments, 1);
  // Each block of a reduction leaves a partial result, so those are few and long.
  const int64_t each = is_short          ? steps
                       : op.reduced != 0 ? std::max<int64_t>(ceil_div(steps, wave), 8)
                                         : std::clamp<int64_t>(steps / wave / 2, 1, 8);
  int64_t loads = 0;
  for (const auto& [dtype, strides] : op.inputs)
    loads += strides.front() != 0 ? vectors * ceil_div(width * size_of(dtype), vector_bytes) : 0;
  rows_at_once = std::min(power_of_two(each, loads_in_flight),
                          static_cast<int>(std::bit_floor<std::uint64_t>(std::max<int64_t>(
                              loads_in_flight / std::max<int64_t>(loads, 1), 1))));
  row_blocks = ceil_div(steps, round_up(each, rows_at_once));
}

bool Design::accumulates(const Instruction& step) const {
  return step.code == Opcode::sum_across ||
         (is_reduction(step.code) && op.reduced != 0 && by_columns);
}

std::vector<const Shape*> Design::all_strides() const {
  std::vector<const Shape*> all;
  for (const auto* operands : {&op.inputs, &op.outputs}) {
    for (const Fused::Operand& operand : *operands) all.push_back(&operand.strides);
  }
  for (const Shape& strides : op.positions) all.push_back(&strides);
  return all;
}

std::vector<int64_t> Design::words() const {
  std::vector<int64_t> words{rows, length, row_blocks,
                             round_up(ceil_div(rows, row_blocks * (threads / team)), rows_at_once)};
  add_extent(words, segments);
  for (int axis = 0; axis < op.domain.rank(); ++axis)
    add_extent(words, op.domain[axis] / (axis == op.domain.rank() - 1 ? width : 1));
  for (const Shape* strides : all_strides())
    words.insert(words.end(), strides->begin(), strides->end());
  for (const Instruction& step : op.program) {
    if (step.code == Opcode::constant)
      words.push_back(word_of(evaluate(step, step.type), step.type));
    if (is_reduction(step.code)) words.push_back(word_of(neutral(step), step.type));
  }
  words.push_back(0);
  return words;
}

}  // namespace tarn::cuda::fused
