// Writes a fused program as the few lines of C++ that fused.cuh runs.

#include <fmt/ranges.h>

#include <algorithm>

#include "backends/cuda/fused/design.hpp"
#include "core/src/ops/rules.hpp"

namespace tarn::cuda::fused {
namespace {

/// In the order of Opcode. A reduction has the name of what merges two values.
constexpr std::array names{
    "",          "",       "",           "",        "negate",  "abs",     "relu",
    "floor",     "ceil",   "round",      "sqrt",    "rsqrt",   "exp",     "expm1",
    "log",       "log1p",  "sin",        "cos",     "tanh",    "erf",     "sigmoid",
    "",          "add",    "maximum",    "minimum", "add",     "add",     "subtract",
    "multiply",  "divide", "remainder",  "pow",     "maximum", "minimum", "equal",
    "not_equal", "less",   "less_equal", "random",  "fma",     "select"};
static_assert(names.size() == static_cast<std::size_t>(Opcode::select) + 1);

const char* name_of(const Instruction& step) { return names.at(static_cast<int>(step.code)); }

class Writer {
 public:
  explicit Writer(const Design& design)
      : design_(design), op_(design.op), strides_(design.all_strides()) {
    for (const Instruction& step : op_.program) write(step);
  }

  std::string program() const {
    return fmt::format(
        "{}struct In {{ {}}}; thread.for_each_row([&] {{ return In{{{}}}; }}, [&](const In& in) {{ "
        "{}}}); "
        "thread.leave_rows(); {}",
        text_[before], members_, fetches_, text_[body], text_[after]);
  }
  int constants() const { return constants_; }

 private:
  /// Where a value is worked out, by the loop over the rows.
  enum Section : std::uint8_t { before, body, after };
  struct Value {
    /// Whether it is the same all along a row.
    bool is_single;
    Section section;
  };

  static bool are_zero(std::span<const int64_t> strides) {
    return std::ranges::all_of(strides, [](int64_t stride) { return stride == 0; });
  }
  bool is_still(int64_t operand) const {
    return are_zero(std::span(*strides_[operand]).subspan(design_.row_rank));
  }
  bool is_same_in_all_rows(int64_t operand) const {
    return design_.by_columns && are_zero(std::span(*strides_[operand]).first(design_.row_rank));
  }
  Value value_of(int64_t operand) const {
    return {is_still(operand), is_same_in_all_rows(operand) ? before : body};
  }

  const char* step_of(int64_t operand) const {
    const int64_t stride = strides_[operand]->back();
    return stride == 0 ? "Step::none" : stride == 1 ? "Step::one" : "Step::any";
  }

  std::string value(int number) const {
    return fmt::format("v{}{}", number, values_[number].is_single ? "" : "[i]");
  }
  std::string next_constant(const Instruction& step) {
    return fmt::format("thread.constant<{}>({})", to_string(at_least_f32(step.type)), constants_++);
  }

  void define(const Instruction& step, Value made, std::string_view expression) {
    const std::string_view type = to_string(at_least_f32(step.type));
    text_[made.section] +=
        made.is_single ? fmt::format("const {} v{} = {}; ", type, values_.size(), expression)
                       : fmt::format("EACH({}, v{}, {}); ", type, values_.size(), expression);
    values_.push_back(made);
  }

  void write_load(const Instruction& step) {
    const int64_t operand = step.immediate;
    const Value made = value_of(operand);
    if (made.is_single)
      return define(step, made,
                    fmt::format("thread.load_once<{}>({})", to_string(step.type), operand));
    const std::string_view type = to_string(step.type);
    std::string load =
        fmt::format("thread.load<{}, {}, {}>({})", type, step_of(operand),
                    design_.prefetches() && strides_[operand]->front() != 0, operand);
    if (design_.by_columns && made.section == body && strides_[operand]->back() == 1) {
      members_ += fmt::format("Fetched<{}> v{}; ", type, values_.size());
      fetches_ += fmt::format("thread.fetch<{}>({}), ", type, operand);
      load = fmt::format("in.v{}.widened()", values_.size());
    }
    text_[made.section] += fmt::format("const auto v{} = {}; ", values_.size(), load);
    values_.push_back(made);
  }

  void write_store(const Instruction& step) {
    const int64_t operand = std::ssize(op_.inputs) + step.immediate;
    const int number = step.arguments[0];
    const Instruction& source = op_.program[number];
    const std::string_view type = to_string(step.type);
    const bool is_partial = design_.accumulates(source);
    const bool is_late =
        is_partial || (is_same_in_all_rows(operand) && values_[number].section != body);
    text_[is_late ? after : body] +=
        !is_late && is_still(operand) && values_[number].is_single
            ? fmt::format("thread.store_once<{}>({}, v{}, {}); ", type, operand, number,
                          is_reduction(source.code))
            : fmt::format("thread.store<{}, {}>({}, VALUE({}), {}); ", type, step_of(operand),
                          operand, value(number), is_partial);
    values_.push_back({});
  }

  void write_reduction(const Instruction& step) {
    const std::string rest =
        fmt::format("VALUE({}), MERGE({})", value(step.arguments[0]), name_of(step));
    if (op_.reduced == 0) {
      ++constants_;
      define(step, values_[step.arguments[0]], value(step.arguments[0]));
    } else if (design_.accumulates(step)) {
      text_[body] += fmt::format("thread.accumulate(v{}, {}); ", values_.size(), rest);
      text_[after] +=
          fmt::format("thread.merge_teams(v{}, MERGE({})); ", values_.size(), name_of(step));
      define(step, {false, before}, next_constant(step));
      values_.back().section = after;
    } else {
      define(step, {true, body},
             fmt::format("thread.reduce_along({}, {})", next_constant(step), rest));
    }
  }

  void write(const Instruction& step) {
    if (step.code == Opcode::load) return write_load(step);
    if (step.code == Opcode::store) return write_store(step);
    if (is_reduction(step.code)) return write_reduction(step);
    if (step.code == Opcode::constant) return define(step, {true, before}, next_constant(step));
    if (step.code == Opcode::position) {
      const int64_t operand = std::ssize(op_.inputs) + std::ssize(op_.outputs) + step.immediate;
      return define(step, value_of(operand),
                    fmt::format("thread.position({}, {})", operand, is_still(operand) ? "0" : "i"));
    }
    std::vector<std::string> arguments;
    Value made{true, before};
    for (const int argument : step.used()) {
      arguments.push_back(value(argument));
      made = {made.is_single && values_[argument].is_single,
              std::max(made.section, values_[argument].section)};
    }
    define(step, made,
           step.code == Opcode::cast
               ? fmt::format("op::cast<{}>({})", to_string(step.type), arguments[0])
               : fmt::format("op::{}({})", name_of(step), fmt::join(arguments, ", ")));
  }

  const Design& design_;
  const Fused& op_;
  std::vector<const Shape*> strides_;
  std::vector<Value> values_;
  std::array<std::string, 3> text_;
  /// What is loaded for several rows at once.
  std::string members_, fetches_;
  int constants_ = 0;
};

}  // namespace

Source Design::source() const {
  const Writer writer(*this);
  // With room for the threads that lie past the end.
  constexpr int64_t most_in_32_bits = int64_t{15} << 27;
  const bool is_large =
      op.domain.elements() > most_in_32_bits ||
      std::ranges::any_of(all_strides(), [&](const Shape* strides) {
        return reach_of(op.domain, *strides, DType::u8).shape[0] > most_in_32_bits;
      });
  const auto has_few_bits = [](const Fused::Operand& operand) {
    return size_of(operand.dtype) == 2;
  };
  const char* walk = !loops() ? "one_row" : op.reduced == 0 ? "run" : by_columns ? "up" : "down";
  // Those that lie within the row for every thread need no mask.
  const int64_t whole_vectors =
      segments == 1 && (op.reduced != 0 || by_columns) ? length / team : 0;
  return {"fused.cuh", "fused",
          fmt::format(
              "using Index = {};\nconstexpr bool approximates = {};\n#define WALK {}\n"
              "constexpr int rank = {}, row_rank = {}, width = {}, vectors = {}, "
              "whole_vectors = {}, team = {}, threads = {}, rows_at_once = {}, least_blocks = {};\n"
              "constexpr int pointer_count = {}, operand_count = {}, constant_count = "
              "{};\n#define PROGRAM {}",
              is_large ? "i64" : "i32", std::ranges::any_of(op.outputs, has_few_bits), walk,
              op.domain.rank(), row_rank, width, vectors, whole_vectors, team, threads,
              rows_at_once, least_blocks, op.inputs.size() + op.outputs.size(),
              all_strides().size(), writer.constants(), writer.program())};
}

}  // namespace tarn::cuda::fused
