// Runs a program an instruction at a time, each over the whole domain.

#include "core/src/ops/fused.hpp"
#include "backends/reference/kernels.hpp"
#include "core/src/convert.hpp"

namespace tarn::reference {
namespace {

using Numbers = std::vector<Number>;

/// For each point in row-major order, its offset with these strides.
std::vector<int64_t> offsets(const Shape& domain, const Shape& strides) {
  std::vector<int64_t> all{0};
  for (int axis = 0; axis < domain.rank(); ++axis) {
    std::vector<int64_t> finer;
    finer.reserve(all.size() * domain[axis]);
    for (const int64_t start : all) {
      for (int64_t i = 0; i < domain[axis]; ++i) finer.push_back(start + i * strides[axis]);
    }
    all = std::move(finer);
  }
  return all;
}

Numbers loaded(const Fused& op, const Fused::Operand& operand, const void* memory) {
  Numbers values;
  visit_dtype(operand.dtype, [&]<class T>(T) {
    for (const int64_t offset : offsets(op.domain, operand.strides)) {
      const T value = static_cast<const T*>(memory)[offset];
      values.push_back(std::is_integral_v<T> ? Number{.integer = convert<int64_t>(value)}
                                             : Number{.real = convert<double>(value)});
    }
  });
  return values;
}

void store(const Fused& op, const Fused::Operand& operand, const Numbers& values, void* memory) {
  visit_dtype(operand.dtype, [&]<class T>(T) {
    for (auto value = values.begin(); const int64_t offset : offsets(op.domain, operand.strides)) {
      static_cast<T*>(memory)[offset] =
          std::is_integral_v<T> ? convert<T>(value->integer) : convert<T>(value->real);
      ++value;
    }
  });
}

/// Each point gets the total of its row.
Numbers reduced(const Fused& op, const Instruction& step, Numbers values) {
  const Shape rows =
      reduced_shape(op.domain, step.code == Opcode::sum_across ? ~op.reduced : op.reduced);
  Shape strides = TensorType{rows}.strides();
  for (int axis = 0; axis < rows.rank(); ++axis) strides[axis] *= rows[axis] == 1 ? 0 : 1;
  const std::vector<int64_t> row_of = offsets(op.domain, strides);
  Numbers totals(rows.elements(), neutral(step));
  for (std::size_t i = 0; i < values.size(); ++i)
    totals[row_of[i]] = evaluate(step, step.type, totals[row_of[i]], values[i]);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = totals[row_of[i]];
  return values;
}

Numbers computed(const Fused& op, const Instruction& step, const std::vector<Numbers>& earlier) {
  Numbers values(op.domain.elements());
  const DType argument_type = op.program[step.arguments[0]].type;
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::array<Number, 3> arguments{};
    for (int j = 0; j < argument_count(step.code); ++j)
      arguments[j] = earlier[step.arguments[j]][i];
    values[i] = evaluate(step, argument_type, arguments[0], arguments[1], arguments[2]);
  }
  return values;
}

void run(const Fused& op, const Buffers& buffers) {
  std::vector<std::size_t> last_use(op.program.size());
  for (std::size_t i = 0; i < op.program.size(); ++i) {
    for (int j = 0; j < argument_count(op.program[i].code); ++j)
      last_use[op.program[i].arguments[j]] = i;
  }
  std::vector<Numbers> all;
  for (const Instruction& step : op.program) {
    Numbers values;
    if (step.code == Opcode::load) {
      values = loaded(op, op.inputs[step.immediate], buffers.in[step.immediate]);
    } else if (step.code == Opcode::position) {
      for (const int64_t offset : offsets(op.domain, op.positions[step.immediate]))
        values.push_back({.integer = offset});
    } else {
      values = is_reduction(step.code) ? reduced(op, step, all[step.arguments[0]])
                                       : computed(op, step, all);
    }
    if (step.code == Opcode::store)
      store(op, op.outputs[step.immediate], std::exchange(values, {}), buffers.out[step.immediate]);
    for (int j = 0; j < argument_count(step.code); ++j) {
      if (last_use[step.arguments[j]] == all.size()) all[step.arguments[j]] = Numbers();
    }
    all.push_back(std::move(values));
  }
}

}  // namespace

Kernel kernel_for(const Fused& op) { return {"fused", std::bind_front(run, op)}; }

}  // namespace tarn::reference
