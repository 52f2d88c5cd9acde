#include "tarn/arrange.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/src/autodiff/tape.hpp"
#include "core/src/graph/apply.hpp"
#include "core/src/ops/gather.hpp"

namespace tarn {
namespace {

/// The cell that a position outside the axis takes its value from.
int64_t source_of(int64_t position, int64_t length, PadMode mode) {
  if (mode == PadMode::replicate) return std::clamp<int64_t>(position, 0, length - 1);
  if (mode == PadMode::circular) return (position + length) % length;
  return position < 0 ? -position : position < length ? position : 2 * (length - 1) - position;
}

Tensor padded_from_itself(const Tensor& x, int axis, int64_t before, int64_t after, PadMode mode) {
  if (before == 0 && after == 0) return x;
  const int64_t length = x.shape()[axis];
  const int64_t most = mode == PadMode::reflect                   ? length - 1
                       : mode == PadMode::circular || length == 0 ? length
                                                                  : INT64_MAX;
  if (std::max(before, after) > most) {
    throw InvalidArgument(
        fmt::format("in this mode, axis {} of {} takes at most {} cells of padding a side, not {}",
                    axis, to_string(x.shape()), most, std::max(before, after)));
  }
  std::vector<int64_t> sources;
  for (int64_t position = -before; position < length + after; ++position)
    sources.push_back(source_of(position, length, mode));
  return pick(x, axis, sources);
}

}  // namespace

Tensor concat(const Tensors& parts, int64_t axis) {
  if (parts.empty()) throw InvalidArgument("there is nothing to join");
  TensorType type = parts[0].type();
  const int along = type.shape.resolve_axis(axis);
  type.shape[along] = 0;
  // As a model's weights do, a floating-point constant takes the type of what is being traced.
  const auto traced = std::ranges::find_if(parts, is_traced);
  const bool adapts = traced != parts.end() && is_floating(traced->dtype());
  if (adapts) type.dtype = traced->dtype();
  Assemble assemble;
  for (const Tensor& part : parts) {
    Shape others = part.shape();
    if (others.rank() == type.shape.rank()) others[along] = type.shape[along];
    if (others != type.shape)
      throw InvalidArgument(fmt::format("cannot join {} and {} along axis {}",
                                        to_string(parts[0].type()), to_string(part.type()), along));
    assemble.parts.push_back({{along, type.shape[along], part.shape()[along]}});
    type.shape[along] = checked_add(type.shape[along], part.shape()[along]);
    if (!adapts || is_traced(part)) type.dtype = promote(type.dtype, part.dtype());
  }
  return apply(assemble, parts, type);
}

Tensor stack(const Tensors& parts, int64_t axis) {
  Tensors slices;
  for (const Tensor& part : parts) slices.push_back(part.unsqueeze(static_cast<int>(axis)));
  return concat(slices, axis);
}

Tensors split(const Tensor& x, const Shape& lengths, int64_t axis) {
  const int along = x.shape().resolve_axis(axis);
  const auto cut = [&] {
    Tensors parts;
    int64_t begin = 0;
    for (const int64_t length : lengths) {
      const int64_t end = checked_add(begin, length);
      parts.push_back(x.slice(along, std::exchange(begin, end), end));
    }
    if (begin != x.shape()[along])
      throw InvalidArgument(fmt::format("the lengths {} do not add up to axis {} of {}",
                                        to_string(lengths), along, to_string(x.shape())));
    return parts;
  };
  return recorded({x}, cut, [&](const Tensors&) {
    return Pullback{{}, [along](const Backward& call) { return Tensors{concat(call.dy, along)}; }};
  });
}

Tensor roll(const Tensor& x, int64_t shift, int64_t axis) {
  const int64_t length = x.shape()[x.shape().resolve_axis(axis)];
  const int64_t moved = length == 0 ? 0 : (shift % length + length) % length;
  const Tensors parts = split(x, {length - moved, moved}, axis);
  return concat({parts[1], parts[0]}, axis);
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, PadMode mode, double value) {
  const int leading = x.shape().rank() - before.rank();
  if (leading < 0 || before.size() != after.size())
    throw InvalidArgument(fmt::format("cannot pad {} with {} before and {} after",
                                      to_string(x.shape()), to_string(before), to_string(after)));
  Tensor inner = x;
  TensorType type = x.type();
  std::vector<Slice> place;
  for (int i = 0; i < before.rank(); ++i) {
    const int axis = leading + i;
    const int64_t length = type.shape[axis];
    type.shape[axis] = checked_add(checked_add(length, before[i]), after[i]);
    type.bytes();
    const int64_t front = std::max<int64_t>(before[i], 0);
    const int64_t back = std::max<int64_t>(after[i], 0);
    // As in PyTorch, a mirror shows what is cropped, but wrapping round does not.
    const bool wraps = mode == PadMode::circular;
    if (mode != PadMode::constant && !wraps)
      inner = padded_from_itself(inner, axis, front, back, mode);
    if (before[i] < 0 || after[i] < 0)
      inner = inner.slice(axis, front - before[i], inner.shape()[axis] + after[i] - back);
    if (wraps) inner = padded_from_itself(inner, axis, front, back, mode);
    place.push_back({axis, front, inner.shape()[axis]});
  }
  return inner.shape() == type.shape ? inner : apply(Assemble{{place}, value}, {inner}, type);
}

}  // namespace tarn
