#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/gather.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

Tensor vector_of(const Shape& values) { return Tensor::from<int64_t>({values.rank()}, values); }

/// One that holds a tensor was stored when the file was read.
Results constant(const Call& call) {
  if (call.has("value_int")) return Tensor::from<int64_t>({}, {call.integer("value_int")});
  if (call.has("value_ints")) return vector_of(call.list("value_ints"));
  if (call.has("value_float")) return Tensor::full({}, call.real("value_float"));
  const auto* values = std::get_if<std::vector<double>>(&call.attribute("value_floats"));
  if (values == nullptr) throw InvalidArgument("it has no value");
  return Tensor::from({std::ssize(*values)}, *values).to(DType::f32);
}

/// As a position from 0 to `length`. A negative one counts from the end.
int64_t clamped(int64_t position, int64_t length, int64_t shift = 0) {
  return std::clamp<int64_t>(position < 0 ? position + length : position, shift, length + shift);
}

Results shape_of(const Call& call) {
  const Shape& shape = call.shape(0);
  const int64_t start = clamped(call.integer("start"), shape.rank());
  const int64_t end = call.has("end") ? clamped(call.integer("end"), shape.rank()) : shape.rank();
  return vector_of(part_of(shape, start, std::max(start, end)));
}

Results range(const Call& call) {
  const auto scalar = [&](std::size_t i) { return call.known(i).reshape({}); };
  const DType dtype = call.dtype(0);
  const DType wide = is_floating(dtype) ? DType::f64 : DType::i64;
  const Tensor start = scalar(0).to(wide);
  const Tensor step = scalar(2).to(wide);
  const double count =
      ceil((scalar(1).to(wide) - start).to(DType::f64) / step).to_vector<double>()[0];
  if (!(std::abs(count) < 0x1p62)) throw InvalidArgument("the range has no end");
  return (counting(std::max<int64_t>(static_cast<int64_t>(count), 0)) * step + start).to(dtype);
}

Results reshape_to(const Call& call) {
  const Shape& from = call.shape(0);
  Shape shape = call.integers(1);
  for (int axis = 0; axis < shape.rank() && !call.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = from[from.resolve_axis(axis)];
  }
  // Unlike `reshape`, this keeps the memory's order if it can.
  return reshaped(call[0], Tensor::placeholder({from}).reshape(shape).shape());
}

Results flatten(const Call& call) {
  const Shape& shape = call.shape(0);
  const int axis = call.integer("axis") == shape.rank() ? shape.rank() : call.axis();
  return reshaped(
      call[0], {part_of(shape, 0, axis).elements(), part_of(shape, axis, shape.rank()).elements()});
}

/// Which of `rank` axes the list names.
std::vector<bool> named(const Shape& axes, int rank) {
  std::vector<bool> is_named(rank);
  for (const int64_t axis : axes) is_named[Shape(rank).resolve_axis(axis)] = true;
  return is_named;
}

Results squeeze(const Call& call) {
  const Shape& from = call.shape(0);
  const Shape axes = call.list_or_input("axes", 1).value_or(Shape());
  const std::vector<bool> goes = named(axes, from.rank());
  Shape shape;
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (goes[axis] && from[axis] != 1)
      throw InvalidArgument(fmt::format("axis {} of {} is not of length 1", axis, to_string(from)));
    if (axes.empty() ? from[axis] != 1 : !goes[axis]) shape.push_back(from[axis]);
  }
  return reshaped(call[0], shape);
}

Results unsqueeze(const Call& call) {
  const Shape axes = call.has("axes") ? call.list("axes") : call.integers(1);
  Shape shape = call.shape(0);
  const std::vector<bool> is_new = named(axes, shape.rank() + axes.rank());
  if (std::ranges::count(is_new, true) != axes.rank())
    throw InvalidArgument(to_string(axes) + " names an axis twice");
  for (std::size_t axis = 0; axis < is_new.size(); ++axis) {
    if (is_new[axis]) shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  }
  return reshaped(call[0], shape);
}

Results transpose(const Call& call) {
  std::vector<int> order(call.shape(0).size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (call.has("perm"))
    std::ranges::transform(call.list("perm", order.size()), order.begin(),
                           [&](int64_t axis) { return call.shape(0).resolve_axis(axis); });
  return call[0].permute(order);
}

Results tile(const Call& call) {
  Tensor y = call[0];
  const Shape repeats = call.integers(1);
  if (repeats.rank() != y.shape().rank())
    throw InvalidArgument(
        fmt::format("{} cannot repeat {}", to_string(repeats), to_string(y.shape())));
  for (int axis = 0; axis < repeats.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape copies = y.shape();
    copies.insert(copies.begin() + axis, repeats[axis]);
    Shape shape = y.shape();
    shape[axis] = checked_mul(shape[axis], repeats[axis]);
    y = reshaped(y.unsqueeze(axis).broadcast_to(copies), shape);
  }
  return y;
}

Results split_up(const Call& call) {
  const int64_t length = call.shape(0)[call.axis()];
  Shape lengths = call.list_or_input("split", 1).value_or(Shape());
  const auto count = std::ssize(call.node.outputs);
  if (lengths.empty() && call.node.opset < 18 && length % count != 0)
    throw InvalidArgument(fmt::format("{} cells do not make {} equal parts", length, count));
  if (lengths.empty()) {
    const int64_t each = ceil_div(length, count);
    for (int64_t i = 0; i < count; ++i)
      lengths.push_back(std::clamp<int64_t>(length - i * each, 0, each));
  }
  if (lengths.rank() != count)
    throw InvalidArgument(fmt::format("{} lengths go with {} outputs", lengths.size(), count));
  return split(call[0], lengths, call.axis());
}

Results slice(const Call& call) {
  Tensor y = call[0];
  const Shape starts = call.list_or_input("starts", 1).value_or(Shape());
  const Shape ends = call.list_or_input("ends", 2).value_or(Shape());
  Shape first_axes(starts.size());
  std::iota(first_axes.begin(), first_axes.end(), 0);
  const Shape axes = call.list_or_input("axes", 3).value_or(first_axes);
  const Shape steps = call.has(4) ? call.integers(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size() || std::ranges::count(steps, 0) > 0)
    throw InvalidArgument("each axis needs a start, an end and a step that is not 0");
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const int axis = y.shape().resolve_axis(axes[i]);
    const int64_t length = y.shape()[axis];
    if (length == 0) continue;
    const int64_t step = std::clamp(steps[i], -length, length);
    // Backwards, the start is a cell, and the end may be just before the first.
    const int64_t start = std::min(clamped(starts[i], length), step < 0 ? length - 1 : length);
    // As in ONNX Runtime, the largest integer is the far end in either direction.
    const bool is_open = ends[i] == INT32_MAX || ends[i] == INT64_MAX;
    const int64_t end = step < 0 && is_open ? -1 : clamped(ends[i], length, step < 0 ? -1 : 0);
    const int64_t count =
        std::max<int64_t>(ceil_div(step < 0 ? start - end : end - start, std::abs(step)), 0);
    if (count < length || step < 0) y = apply(Slice{axis, count > 0 ? start : 0, count, step}, y);
  }
  return y;
}

Results pad_with(const Call& call) {
  const auto mode =
      static_cast<PadMode>(call.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  auto [before, after] = pads_of(call);
  const bool has_filler = call.has(2) && call.shape(2).elements() > 0;
  const double filler = has_filler ? call.known(2).to_vector<double>()[0] : call.real("value");
  // It crops first, and may crop into the padding of the other side.
  Shape front = before, back = after;
  for (std::size_t i = 0; i < before.size(); ++i) {
    const int64_t length = call.shape(0)[i];
    front[i] = std::clamp<int64_t>(before[i], -length, 0);
    back[i] = std::clamp<int64_t>(after[i], -length - front[i], 0);
    after[i] = checked_add(before[i] - front[i], after[i] - back[i]);
    before[i] = std::clamp<int64_t>(before[i], 0, std::max<int64_t>(after[i], 0));
    after[i] -= before[i];
  }
  const Tensor cropped = pad(call[0], front, back);
  if (mode == PadMode::constant || mode == PadMode::replicate)
    return pad(cropped, before, after, mode, filler);
  // Unlike PyTorch's, it may go round several times.
  Tensor y = cropped;
  for (int axis = 0; axis < y.shape().rank(); ++axis) {
    const int64_t length = y.shape()[axis];
    if (before[axis] == 0 && after[axis] == 0) continue;
    const int64_t period =
        mode == PadMode::circular ? length : std::max<int64_t>(2 * length - 2, 1);
    const Tensor turns =
        (counting(checked_add(checked_add(before[axis], length), after[axis])) - before[axis]) %
        period;
    y = taken(y, call.constant(mode == PadMode::circular ? turns : minimum(turns, period - turns)),
              axis);
  }
  return y;
}

Results triangle(const Call& call) {
  const Shape& shape = call.shape(0);
  const Shape matrix = part_of(shape, shape.rank() - 2, shape.rank());
  const Tensor diagonal = counting(matrix[1]) - counting(matrix[0], 1);
  const int64_t first = call.has(1) ? call.integer(1) : 0;
  return where(call.constant(call.flag("upper") ? diagonal >= first : diagonal <= first), call[0],
               false);
}

Results move_blocks(const Call& call) {
  const bool to_space = call.node.op->name == "DepthToSpace";
  const bool channels_outside = call.choice("mode", {"DCR", "CRD"}) == 1;
  const Shape& shape = call.shape(0);
  const int64_t side = call.integer("blocksize");
  if (shape.rank() != 4 || side < 1 ||
      (to_space ? shape[1] % checked_mul(side, side) : shape[2] % side + shape[3] % side) != 0)
    throw InvalidArgument(
        fmt::format("{} has no blocks of {} by {}", to_string(shape), side, side));
  const int64_t batch = shape[0];
  if (!to_space) {
    const int64_t rows = shape[2] / side;
    const int64_t columns = shape[3] / side;
    const Tensor blocks = reshaped(call[0], {batch, shape[1], rows, side, columns, side});
    return reshaped(blocks.permute(channels_outside ? std::vector{0, 1, 3, 5, 2, 4}
                                                    : std::vector{0, 3, 5, 1, 2, 4}),
                    {batch, Shape{shape[1], side, side}.elements(), rows, columns});
  }
  if (channels_outside) return pixel_shuffle(call[0], side);
  const int64_t channels = shape[1] / side / side;
  return reshaped(reshaped(call[0], {batch, side, side, channels, shape[2], shape[3]})
                      .permute({0, 3, 4, 1, 5, 2}),
                  {batch, channels, checked_mul(shape[2], side), checked_mul(shape[3], side)});
}

}  // namespace

std::pair<Shape, Shape> pads_of(const Call& pad) {
  const Shape& shape = pad.shape(0);
  const Shape amounts = pad.list_or_input("pads", 1).value_or(Shape());
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (pad.has(3)) axes = pad.integers(3);
  if (amounts.size() != 2 * axes.size())
    throw InvalidArgument(
        fmt::format("{} axes cannot take the pads {}", axes.size(), to_string(amounts)));
  std::pair both{Shape(shape.size()), Shape(shape.size())};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    both.first[shape.resolve_axis(axes[i])] = amounts[i];
    both.second[shape.resolve_axis(axes[i])] = amounts[axes.size() + i];
  }
  return both;
}

Operators shape_operators() {
  return {{"Constant",
           "k",
           constant,
           {{"value"}, {"value_int"}, {"value_ints"}, {"value_float"}, {"value_floats"}}},
          {"ConstantOfShape",
           "kk",
           [](const Call& call) -> Results {
             return (call.has(1) ? call[1].reshape({}) : Tensor::zeros({}))
                 .broadcast_to(call.integers(0));
           },
           {{"value"}}},
          {"Shape", "t", shape_of, {{"start", 0}, {"end"}}},
          {"Size", "t",
           [](const Call& call) -> Results {
             return Tensor::from<int64_t>({}, {call.shape(0).elements()});
           }},
          {"Range", "kkk", range, {{"stash_type", 1}}},
          {"Identity", "x", [](const Call& call) -> Results { return Values{call.value(0)}; }},
          {"Reshape", "xk", reshape_to, {{"allowzero", 0}}},
          {"Flatten", "x", flatten, {{"axis", 1}}},
          {"Squeeze", "xk", squeeze, {{"axes"}}},
          {"Unsqueeze", "xk", unsqueeze, {{"axes"}}},
          {"Transpose", "x", transpose, {{"perm"}}},
          {"Expand", "xk",
           [](const Call& call) -> Results {
             return call[0].broadcast_to(broadcast(call.shape(0), call.integers(1)));
           }},
          {"Tile", "xk", tile, {}, 6},
          {"Concat",
           "x*",
           [](const Call& call) -> Results { return concat(call.all(), call.axis()); },
           {{"axis"}}},
          {"Split", "xk", split_up, {{"axis", 0}, {"split"}, {"num_outputs"}}},
          {"Slice", "xkkkk", slice, {{"starts"}, {"ends"}, {"axes"}}},
          {"Pad", "xkkk", pad_with, {{"mode", "constant"}, {"pads"}, {"value", 0.0}}},
          {"Trilu", "xk", triangle, {{"upper", 1}}},
          {"DepthToSpace", "x", move_blocks, {{"blocksize"}, {"mode", "DCR"}}},
          {"SpaceToDepth", "x", move_blocks, {{"blocksize"}, {"mode", "DCR"}}}};
}

}  // namespace tarn::nn::onnx
