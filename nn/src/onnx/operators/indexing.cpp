// Each of these sees its data as rows, and its indices as the numbers of rows. Known indices are
// checked and worked out on the host.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/gather.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

enum class Reduction : std::uint8_t { none, add, mean, mul, max, min };

/// The indices, which are the second input, and what must be on the same device as they are.
Tensor indices_of(const Call& call) { return call.value(1).is_known ? call.known(1) : call[1]; }
Tensor beside_indices(const Call& call, const Tensor& made) {
  return call.value(1).is_known ? made : call.constant(made);
}
Tensor as_data(const Call& call, const Tensor& from_indices) {
  return call.data({from_indices, call.value(1).is_known});
}

Results gather_slices(const Call& call) {
  const int axis = call.axis();
  const Tensor indices = checked_indices(indices_of(call), call.shape(0)[axis]);
  if (!call.value(1).is_known || !indices.shape().empty())
    return taken(call[0], as_data(call, indices), axis);
  const int64_t index = indices.to_vector<int64_t>()[0];
  return call[0].slice(axis, index, index + 1).squeeze(axis);
}

/// For GatherND and ScatterND, whose indices end in an axis of coordinates.
struct Rows {
  Rows(const Call& call, int64_t batch_axes) {
    const Shape& data = call.shape(0);
    const Tensor indices = indices_of(call);
    const Shape lists = part_of(indices.shape(), 0, indices.shape().rank() - 1);
    const Shape batch = part_of(data, 0, batch_axes);
    if (part_of(lists, 0, batch_axes) != batch)
      throw InvalidArgument("the data and the indices differ in their batch axes");
    const int64_t end = checked_add(batch_axes, indices.shape().back());
    const Shape row = part_of(data, end, data.rank());
    const Shape ones(lists.size() - batch.size(), 1);
    numbers = beside_indices(
        call, counting(batch.elements()).reshape(joined_shapes({batch, ones})).broadcast_to(lists));
    for (int64_t axis = batch_axes; axis < end; ++axis) {
      const Tensor coordinates = indices.slice(-1, axis - batch_axes, axis - batch_axes + 1);
      numbers = numbers * data[axis] + checked_indices(coordinates.squeeze(-1), data[axis]);
    }
    matrix = {part_of(data, 0, end).elements(), row.elements()};
    picked = joined_shapes({lists, row});
  }

  Tensor numbers;
  Shape matrix;
  /// Of all the rows that the indices pick.
  Shape picked;
};

/// For each row of the result, its number among the data's rows and then the updates'.
Tensor sources_of(const Tensor& numbers, int64_t count) {
  Tensor sources = counting(count);
  int64_t update = count;
  for (const int64_t number : numbers.to_vector<int64_t>()) {
    if (number >= 0 && number < count) sources.data<int64_t>()[number] = update;
    ++update;
  }
  return sources;
}

/// From the data, the updates and their rows' numbers.
template <class T>
Tensor merged_on_host(const Tensors& inputs, Reduction reduction) {
  const Shape& matrix = inputs[0].shape();
  std::vector<T> data = inputs[0].to_vector<T>();
  const std::vector<T> updates = inputs[1].to_vector<T>();
  const Instruction merge{reduction == Reduction::mul   ? Opcode::multiply
                          : reduction == Reduction::max ? Opcode::maximum
                          : reduction == Reduction::min ? Opcode::minimum
                                                        : Opcode::add,
                          dtype_of<T>()};
  auto update = updates.begin();
  for (const int64_t number : inputs[2].to_vector<int64_t>()) {
    for (int64_t i = 0; i < matrix[1] && number >= 0 && number < matrix[0]; ++i) {
      T& cell = data[number * matrix[1] + i];
      const Number both =
          evaluate(merge, merge.type, Operand(cell).number, Operand(update[i]).number);
      if constexpr (std::is_integral_v<T>)
        cell = both.integer;
      else
        cell = both.real;
    }
    update += matrix[1];
  }
  return cast(Tensor::from(matrix, data), inputs[0].dtype());
}

Tensor scattered(const Call& call, const Shape& matrix, const Tensor& listed) {
  const auto reduction = static_cast<Reduction>(
      call.choice("reduction", {"none", "add", "mean", "mul", "max", "min"}));
  const Tensor numbers = reshaped(listed, {listed.shape().elements()});
  Tensor data = reshaped(call[0], matrix);
  const Tensor updates = reshaped(call[2], {numbers.shape()[0], matrix[1]});
  if (updates.shape().elements() == 0 || matrix[0] == 0) return data;
  if (reduction == Reduction::none) {
    const auto find = [count = matrix[0]](const Tensors& given) {
      return sources_of(given[0], count);
    };
    const Tensor sources = on_host("scatter", {numbers}, {{matrix[0]}, DType::i64}, find);
    return taken(concat({data, updates}, 0), as_data(call, sources), 0);
  }
  const Tensor places = as_data(call, numbers);
  const bool is_real = is_floating(data.dtype());
  const auto merge = [=](const Tensors& given) {
    return is_real ? merged_on_host<double>(given, reduction)
                   : merged_on_host<int64_t>(given, reduction);
  };
  const Tensor total =
      is_real && reduction <= Reduction::mean
          ? data + summed_into_rows(updates, places, matrix[0])
          : on_host("scatter", {data, updates, places}, {matrix, data.dtype()}, merge);
  if (reduction != Reduction::mean) return total.to(data.dtype());
  const Tensor ones = call.constant(Tensor::full({{numbers.shape()[0], 1}, DType::f64}, 1));
  const Tensor means = total / (summed_into_rows(ones, places, matrix[0]) + 1);
  return (is_real ? means : floor(means)).to(data.dtype());
}

void require_updates(const Call& call, const Shape& shape) {
  if (call.shape(2) != shape)
    throw InvalidArgument(fmt::format("the updates are {}, but must be {}",
                                      to_string(call.shape(2)), to_string(shape)));
}

Results scatter_slices(const Call& call) {
  const Rows rows(call, 0);
  require_updates(call, rows.picked);
  return reshaped(scattered(call, rows.matrix, rows.numbers), call.shape(0));
}

Results scatter_elements(const Call& call) {
  const Shape& data = call.shape(0);
  const Shape& shape = call.shape(1);
  require_updates(call, shape);
  const Shape strides = TensorType{data}.strides();
  const int along = call.axis();
  Tensor numbers = checked_indices(indices_of(call), data[along]) * strides[along];
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (shape.rank() != data.rank() || (axis != along && shape[axis] > data[axis]))
      throw InvalidArgument(
          fmt::format("the indices {} do not fit within {}", to_string(shape), to_string(data)));
    if (axis != along)
      numbers = numbers +
                beside_indices(call, counting(shape[axis], data.rank() - axis - 1) * strides[axis]);
  }
  return reshaped(scattered(call, {data.elements(), 1}, numbers), data);
}

Results unpool(const Call& call) {
  const Shape& pooled = call.shape(0);
  const std::size_t rank = part_of(pooled, 2, pooled.rank()).size();
  const Shape kernel = call.list("kernel_shape", rank);
  const Shape strides = call.list("strides", rank);
  const Shape pads = call.list("pads", 2 * rank);
  Shape least = pooled;
  for (std::size_t i = 0; i < rank; ++i)
    least[2 + i] = checked_add(checked_add(checked_mul(pooled[2 + i] - 1, strides[i]), kernel[i]),
                               checked_mul(checked_add(pads[i], pads[rank + i]), -1));
  const Shape shape = call.has(2) ? call.integers(2) : least;
  if (call.shape(1) != pooled || shape.rank() != least.rank())
    throw InvalidArgument("the indices or the output's shape do not go with the input");
  const int64_t count = shape.elements();
  const Shape line{pooled.elements()};
  const Tensor places = as_data(call, checked_indices(indices_of(call), count));
  return reshaped(put(reshaped(call[0], line), reshaped(places, line), 0, count), shape);
}

/// Of each row. NaN is the largest, and of equal values the first wins.
template <class T>
Tensor best_of(const Tensor& rows, int64_t count, bool largest) {
  const std::vector<T> values = rows.to_vector<T>();
  Shape shape = rows.shape();
  std::vector<int64_t> order(std::exchange(shape.back(), count));
  std::vector<int64_t> best;
  for (std::size_t start = 0; start < values.size(); start += order.size()) {
    const auto key = [&](int64_t i) {
      const T value = values[start + i];
      return std::pair(std::isnan(value), std::isnan(value) ? T{} : value);
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + count, [&](int64_t a, int64_t b) {
      return key(a) == key(b) ? a < b : (key(a) > key(b)) == largest;
    });
    best.insert(best.end(), order.begin(), order.begin() + count);
  }
  return Tensor::from(shape, best);
}

Results top(const Call& call) {
  const int axis = call.axis();
  const Tensor rows = call[0].transpose(axis, -1);
  const int64_t count = call.has("k") ? call.integer("k") : call.integer(1);
  Shape shape = rows.shape();
  if (count < 0 || count > shape.back())
    throw InvalidArgument(fmt::format("it cannot pick {} of {} values", count, shape.back()));
  shape.back() = count;
  const auto sort = [count, largest = call.flag("largest")](const Tensors& given) {
    return (is_floating(given[0].dtype()) ? best_of<double> : best_of<int64_t>)(given[0], count,
                                                                                largest);
  };
  const Tensor indices = on_host("sorting", {rows}, {shape, DType::i64}, sort);
  return Tensors{gather(rows, -1, indices).transpose(axis, -1), indices.transpose(axis, -1)};
}

}  // namespace

Operators indexing_operators() {
  return {{"Gather", "xx", gather_slices, {{"axis", 0}}},
          {"GatherElements",
           "xx",
           [](const Call& call) -> Results { return gather(call[0], call.axis(), call[1]); },
           {{"axis", 0}}},
          {"GatherND",
           "xx",
           [](const Call& call) -> Results {
             const Rows rows(call, call.integer("batch_dims"));
             return reshaped(taken(reshaped(call[0], rows.matrix), as_data(call, rows.numbers), 0),
                             rows.picked);
           },
           {{"batch_dims", 0}}},
          {"ScatterElements", "xxx", scatter_elements, {{"axis", 0}, {"reduction", "none"}}},
          {"ScatterND", "xxx", scatter_slices, {{"reduction", "none"}}},
          {"MaxUnpool", "xxk", unpool, {{"kernel_shape"}, {"pads", 0}, {"strides", 1}}},
          {"TopK", "xk", top, {{"axis", -1}, {"k"}, {"largest", 1}, {"sorted", 1}}}};
}

}  // namespace tarn::nn::onnx
