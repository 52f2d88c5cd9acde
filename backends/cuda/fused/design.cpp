#include "backends/cuda/fused/design.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tarn::cuda::fused {
namespace {

constexpr int vector_bytes = 16;
constexpr int most_threads = 1024;
/// What a thread of the largest block has registers for.
constexpr int most_held = 32;
/// A kernel's parameters are at most 4 KiB.
constexpr int64_t most_words = 480;

int power_of_two(int64_t least, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<int64_t>(least, most)));
}

bool reduces_along(const Fused& op) { return op.reduces(op.domain.rank() - 1); }

int64_t count_of(const Fused& op, Opcode code) {
  return std::ranges::count(op.program, code, &Instruction::code);
}

bool numbers_rows(const Fused& op, int axis) {
  return op.reduced != 0 && op.reduces(axis) != reduces_along(op);
}

Fused rows_first(Fused op) {
  std::vector<int> order(op.domain.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(!numbers_rows(op, axis), axis); });
  const auto reorder = [&](Shape& shape) {
    std::ranges::transform(order, shape.begin(), [old = shape](int axis) { return old[axis]; });
  };
  reorder(op.domain);
  for (Fused::Operand& input : op.inputs) reorder(input.strides);
  for (Fused::Operand& output : op.outputs) reorder(output.strides);
  std::ranges::for_each(op.positions, reorder);
  const Fused old = op;
  op.reduced = 0;
  for (int axis = 0; axis < op.domain.rank(); ++axis)
    op.reduced |= std::uint64_t{old.reduces(order[axis])} << axis;
  return op;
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
  const auto operands =
      static_cast<int64_t>(op.inputs.size() + op.outputs.size() + op.positions.size());
  if ((operands + 3) * op.domain.rank() + std::ssize(op.program) > most_words)
    return Declined{"it has too many axes and instructions"};
  const bool sums_across = count_of(op, Opcode::sum_across) > 0;
  if (!op.reads_reductions() && !sums_across) return std::nullopt;
  if (op.reduced != 0 && !reduces_along(op))
    return Declined{"its rows are not in the order of memory"};
  int64_t elements = 1;
  for (int axis = 0; axis < op.domain.rank(); ++axis)
    elements *= op.reduces(axis) ? op.domain[axis] : 1;
  if (op.reduced == 0 || elements > int64_t{most_threads} * most_held / (sums_across ? 4 : 1))
    return Declined{"its rows do not fit in registers"};
  return std::nullopt;
}

Design::Design(const Gpu& gpu, const Fused& simplified, int widest) : op(rows_first(simplified)) {
  for (int axis = 0; axis < op.domain.rank(); ++axis) {
    row_rank += numbers_rows(op, axis) ? 1 : 0;
    (numbers_rows(op, axis) ? rows : length) *= op.domain[axis];
  }
  choose_width(widest);
  length /= width;
  if (op.reduced != 0 && !reduces_along(op)) {
    walk_down(gpu);
    return;
  }
  hold_rows();
  segments = ceil_div(length, int64_t{team} * vectors);
  row_blocks = ceil_div(rows, threads / team);
  // Few blocks leave few partial sums.
  if (count_of(op, Opcode::sum_across) > 0)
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
  const bool whole = op.reads_reductions();
  team = std::max(power_of_two(ceil_div(length, wanted), whole ? most_threads : threads),
                  power_of_two(length, 8));
  vectors = static_cast<int>(std::min<int64_t>(ceil_div(length, team), whole ? most_held : wanted));
  threads = std::max(team, whole ? 128 : threads);
}

void Design::walk_down(const Gpu& gpu) {
  constexpr int fewest_steps = 16;
  team = std::max(power_of_two(length, 32), threads / power_of_two(rows, threads));
  // A small result has too few segments to keep the GPU busy, so more teams share each.
  const auto steps = [&] { return rows / (threads / team); };
  const bool is_short = rows <= 2048;
  while (is_short && team > 4 && steps() > fewest_steps &&
         ceil_div(length, team) < gpu.multiprocessors * int64_t{4})
    team /= 2;
  if (!is_short)
    vectors =
        static_cast<int>(std::min<int64_t>(width < 4 ? 8 / width : 1, ceil_div(length, team)));
  segments = ceil_div(length, int64_t{team} * vectors);
  if (!is_short)
    row_blocks = std::max<int64_t>(
        std::min(gpu.multiprocessors * int64_t{8} / segments, steps() / fewest_steps), 1);
}

bool Design::accumulates(const Instruction& step) const {
  return step.code == Opcode::sum_across ||
         (is_reduction(step.code) && op.reduced != 0 && !reduces_along(op));
}

bool Design::loops() const {
  return (op.reduced != 0 && !reduces_along(op)) || count_of(op, Opcode::sum_across) > 0;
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
  std::vector<int64_t> words{rows, length, row_blocks};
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
