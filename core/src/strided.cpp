#include "core/src/strided.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tarn/ops.hpp"

namespace tarn {
namespace {

Strided permuted(const Strided& source, const std::vector<int>& order) {
  Strided result{{}, {}, source.offset};
  for (const int axis : order) {
    result.shape.push_back(source.shape[axis]);
    result.strides.push_back(source.strides[axis]);
  }
  return result;
}

/// From the last axis back, each new axis takes its cells from one evenly spaced run of the source.
std::optional<Strided> reshaped(const Strided& source, const Shape& shape) {
  Strided result{shape, TensorType{shape}.strides(), source.offset};
  if (is_dense(source.shape, source.strides, MemoryFormat::channels_first)) return result;
  int next = source.shape.rank() - 1;
  int64_t cells_left = 1;
  int64_t step = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    for (; cells_left % shape[axis] != 0; --next) {
      if (cells_left == 1) step = source.strides[next];
      if (source.shape[next] != 1 && source.strides[next] != step * cells_left) return std::nullopt;
      cells_left *= source.shape[next];
    }
    result.strides[axis] = step;
    step *= shape[axis];
    cells_left /= shape[axis];
  }
  return result;
}

}  // namespace

bool Strided::is_dense(MemoryFormat format) const { return tarn::is_dense(shape, strides, format); }

bool is_dense(const Shape& shape, const Shape& strides, MemoryFormat format) {
  int64_t step = 1;
  const auto follows = [&](int axis) {
    const bool in_place = shape[axis] == 1 || strides[axis] == step;
    step *= shape[axis];
    return in_place;
  };
  const bool channels_inside = format == MemoryFormat::channels_last && shape.rank() > 2;
  bool dense = !channels_inside || follows(1);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (axis != 1 || !channels_inside) dense &= follows(axis);
  }
  return dense || step == 0;
}

MemoryFormat nearest_format(const Shape& strides) {
  const bool channels_inside = strides.rank() > 2 && strides[1] > 0 && strides[1] < strides.back();
  return channels_inside ? MemoryFormat::channels_last : MemoryFormat::channels_first;
}

Strided sliced(Strided source, const Slice& slice) {
  source.shape[slice.axis] = slice.count;
  if (source.shape.elements() > 0) source.offset += slice.first * source.strides[slice.axis];
  if (slice.count > 1) source.strides[slice.axis] *= slice.step;
  return source;
}

Strided stretched(const Strided& source, const Shape& shape) {
  Strided result{shape, Shape(shape.size()), source.offset};
  const int added = shape.rank() - source.shape.rank();
  for (int axis = 0; axis < source.shape.rank(); ++axis) {
    if (source.shape[axis] == shape[added + axis])
      result.strides[added + axis] = source.strides[axis];
  }
  return result;
}

std::optional<Strided> viewed(const Strided& source, const View& view) {
  using Result = std::optional<Strided>;
  return std::visit(
      Overloaded{[&](const Slice& slice) -> Result { return sliced(source, slice); },
                 [&](const Permute& permute) -> Result { return permuted(source, permute.order); },
                 [&](const Broadcast& to) -> Result { return stretched(source, to.shape); },
                 [&](const Reshape& to) { return reshaped(source, to.shape); }},
      view);
}

std::vector<int> order_of(const Strided& layout) {
  std::vector<int> order;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.shape[axis] != 1) order.push_back(axis);
  }
  std::ranges::sort(order, {},
                    [&](int axis) { return std::pair(-std::abs(layout.strides[axis]), axis); });
  return order;
}

Strided dense_in(const Shape& shape, const std::vector<int>& order) {
  Strided layout{shape, TensorType{shape}.strides()};
  int64_t step = 1;
  for (const int axis : std::views::reverse(order))
    layout.strides[axis] = std::exchange(step, step * shape[axis]);
  return layout;
}

std::optional<Strided> followed(const Strided& whole, const Strided& view, const Strided& target) {
  const auto in_order = [](const Strided& layout, const std::vector<int>& order) {
    Strided sorted{{}, {}, layout.offset};
    for (const int axis : order) {
      sorted.shape.push_back(layout.shape[axis]);
      sorted.strides.push_back(layout.strides[axis]);
    }
    return sorted;
  };
  const std::vector<int> own_order = order_of(whole);
  if (own_order.empty() || view.shape.elements() != whole.shape.elements() ||
      !in_order(view, order_of(view)).is_dense(MemoryFormat::channels_first))
    return std::nullopt;
  const std::optional<Strided> sorted =
      viewed(in_order(target, order_of(view)), Reshape{in_order(whole, own_order).shape});
  if (!sorted || sorted->strides.back() != 1) return std::nullopt;
  Strided moved{whole.shape, whole.strides, target.offset};
  for (std::size_t i = 0; i < own_order.size(); ++i)
    moved.strides[own_order[i]] = sorted->strides[i];
  return moved;
}

}  // namespace tarn
