#include "tarn/ops.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace tarn {
namespace {

TensorType stored(Shape shape, DType dtype, ChannelLayout layout) {
  if (layout == ChannelLayout::first()) return {std::move(shape), dtype};
  if (layout == ChannelLayout::last())
    return {std::move(shape), dtype, MemoryFormat::channels_last};
  shape.push_back(layout.innermost(shape[1]));
  shape[1] /= shape.back();
  return {std::move(shape), dtype};
}

std::string describe(const Axis& axis) {
  if (axis.adaptive) return fmt::format("{} bins", axis.output);
  return fmt::format("k{} s{} d{} p{},{} to {}", axis.kernel, axis.stride, axis.dilation,
                     axis.before, axis.after, axis.output);
}

std::string describe(std::span<const Axis> axes) {
  std::string text;
  for (const Axis& axis : axes) text += (text.empty() ? "" : "; ") + describe(axis);
  return text;
}

std::string describe(const Pool& op) {
  constexpr std::array kinds{"average", "max", "Lp"};
  constexpr std::array winners{"", " with saved winners", " with i32 indices", " with i64 indices"};
  return fmt::format("{} pooling ({}) of {}{}", kinds.at(static_cast<int>(op.pooling.kind)),
                     describe(op.pooling.pooled_axes()), to_string(op.x),
                     winners.at(static_cast<int>(op.winners)));
}

}  // namespace

Copy Copy::simplified() const {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-y_strides[axis], axis); });

  Copy merged{{}, {}, {}, x_dtype, y_dtype};
  for (const int axis : order) {
    const int64_t extent = shape[axis];
    if (extent == 1) continue;
    if (!merged.shape.empty() && merged.x_strides.back() == x_strides[axis] * extent &&
        merged.y_strides.back() == y_strides[axis] * extent) {
      merged.shape.back() *= extent;
      merged.x_strides.back() = x_strides[axis];
      merged.y_strides.back() = y_strides[axis];
    } else {
      merged.shape.push_back(extent);
      merged.x_strides.push_back(x_strides[axis]);
      merged.y_strides.push_back(y_strides[axis]);
    }
  }
  return merged.shape.empty() ? Copy{{1}, {1}, {1}, x_dtype, y_dtype} : merged;
}

TensorType Pool::y() const {
  TensorType type = x;
  auto extent = type.shape.end() - pooling.rank;
  for (const Axis& axis : pooling.pooled_axes()) *extent++ = axis.output;
  return type;
}

TensorType Conv::x() const { return stored(x_shape(), dtype, x_layout); }
TensorType Conv::y() const { return stored(y_shape(), dtype, y_layout); }

std::string to_string(const Op& op) {
  return std::visit(
      Overloaded{
          [](const Fill& fill) { return "fill of " + to_string(fill.y); },
          [](const Copy& copy) {
            return "copy of " + to_string(TensorType{copy.shape, copy.x_dtype});
          },
          [](const Pool& pool) { return describe(pool); },
          [](const PoolBackward& backward) { return "backward " + describe(backward.forward); },
          [](const Elementwise& each) {
            return (each.add ? "sum of " : "activation of ") + to_string(each.x);
          },
          [](const ChannelNorm& norm) { return "batch norm of " + to_string(norm.x); },
          [](const AxisSoftmax& softmax) { return "softmax of " + to_string(softmax.x); },
          [](const InnerProduct& linear) {
            return fmt::format("linear layer ({} to {}) of {} {} rows", linear.in_features,
                               linear.out_features, linear.rows, to_string(linear.dtype));
          },
          [](const Conv& conv) {
            return fmt::format("convolution ({}; {} groups) of {} to {}", describe(conv.axes),
                               conv.groups, to_string(conv.x()), to_string(conv.y()));
          }},
      op);
}

}  // namespace tarn
