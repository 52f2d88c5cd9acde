#include <algorithm>
#include <numeric>

#include "core/src/ops/rules.hpp"

namespace tarn {

const Rules<Fill> Fill::rules{
    .check = [](const Fill& op) { op.y.bytes(); },
    .signature = [](const Fill& op, const Kernel&) { return Signature{{}, {op.y}}; },
    .words = [](const Fill& op) { return "fill of " + to_string(op.y); }};

const Rules<Copy> Copy::rules{
    .check =
        [](const Copy& op) {
          require(op.x_strides.size() == op.shape.size() && op.y_strides.size() == op.shape.size(),
                  "a copy needs one stride per axis");
        },
    .signature = [](const Copy&, const Kernel&) { return Signature{}; },
    .words =
        [](const Copy& op) { return "copy of " + to_string(TensorType{op.shape, op.x_dtype}); }};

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

}  // namespace tarn
