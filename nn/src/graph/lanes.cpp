#include "nn/src/graph/lanes.hpp"

namespace tarn::nn {
namespace {

int64_t cells_of(const Shape& shape) { return Shape(shape.begin() + 2, shape.end()).elements(); }

/// The dense shape in which the lanes are an axis of their own.
Shape blocked(Shape shape, int64_t lanes) {
  if (lanes > 1) shape[1] /= lanes;
  shape.push_back(lanes);
  return shape;
}

}  // namespace

int64_t lanes_of(const TensorType& type) {
  return type.format == MemoryFormat::channels_last && type.shape.rank() > 2
             ? std::max<int64_t>(type.shape[1], 1)
             : 1;
}

bool same_layout(const Shape& shape, int64_t a, int64_t b) {
  return a == b || cells_of(shape) <= 1;
}

Copy relayout(const TensorType& type, int64_t from, int64_t to) {
  if (from == to) return {{type.shape.elements()}, {1}, {1}, type.dtype, type.dtype};
  const int64_t channels = type.shape[1];
  const int64_t cells = cells_of(type.shape);
  const int64_t narrow = std::min(from, to);
  const int64_t wide = std::max(from, to);
  const auto strides = [&](int64_t lanes) {
    return Shape{channels * cells, wide * cells, lanes == wide ? narrow : narrow * cells, 1, lanes};
  };
  return Copy{{type.shape[0], channels / wide, wide / narrow, narrow, cells},
              strides(from),
              strides(to),
              type.dtype,
              type.dtype}
      .simplified();
}

Placement placement(const TensorType& part, const TensorType& whole, int axis, int64_t start,
                    int64_t lanes) {
  const bool channels_last = lanes > 1 && lanes == whole.shape[1];
  const auto stored = [&](const TensorType& type) {
    return channels_last ? TensorType{type.shape, type.dtype, MemoryFormat::channels_last}
                         : TensorType{blocked(type.shape, lanes), type.dtype};
  };
  const TensorType from = stored(part);
  const Shape to = stored(whole).strides();
  const int64_t steps = axis == 1 && !channels_last ? start / lanes : start;
  return {channels_last ? lanes_of(from) : lanes,
          Copy{from.shape, from.strides(), to, part.dtype, part.dtype}.simplified(),
          steps * to[axis] * size_of(part.dtype)};
}

}  // namespace tarn::nn
