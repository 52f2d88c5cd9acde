#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/src/graph/apply.hpp"

namespace tarn {
namespace {

std::vector<int> all_axes(const Tensor& tensor) {
  std::vector<int> axes(tensor.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Tensor Tensor::slice(int axis, int64_t begin, int64_t end, int64_t step) const {
  axis = shape().resolve_axis(axis);
  if (begin < 0 || end < begin || end > shape()[axis] || step < 1) {
    throw InvalidArgument(fmt::format("cannot slice {} to {} by {} from axis {} of {}", begin, end,
                                      step, axis, to_string(shape())));
  }
  return apply(Slice{axis, begin, ceil_div(end - begin, step), step}, *this);
}

Tensor Tensor::flip(int axis) const {
  axis = shape().resolve_axis(axis);
  return apply(Slice{axis, shape()[axis] - 1, shape()[axis], -1}, *this);
}

Tensor Tensor::permute(const std::vector<int>& order) const {
  std::vector<int> from_start = order;
  for (int& axis : from_start) axis += axis < 0 ? shape().rank() : 0;
  if (!std::ranges::is_permutation(from_start, all_axes(*this))) {
    throw InvalidArgument(fmt::format("[{}] is no order of the axes of {}", fmt::join(order, ", "),
                                      to_string(shape())));
  }
  return apply(Permute{from_start}, *this);
}

Tensor Tensor::transpose(int first, int second) const {
  std::vector<int> order = all_axes(*this);
  std::swap(order[shape().resolve_axis(first)], order[shape().resolve_axis(second)]);
  return apply(Permute{order}, *this);
}

Tensor Tensor::squeeze(int axis) const {
  Shape rest = shape();
  const auto place = rest.begin() + rest.resolve_axis(axis);
  if (*place != 1)
    throw InvalidArgument(fmt::format("axis {} of {} is not of length 1", axis, to_string(rest)));
  rest.erase(place);
  return reshaped(*this, rest);
}

Tensor Tensor::unsqueeze(int axis) const {
  Shape more = shape();
  more.push_back(1);
  std::rotate(more.begin() + more.resolve_axis(axis), more.end() - 1, more.end());
  return reshaped(*this, more);
}

Tensor Tensor::broadcast_to(const Shape& shape) const {
  const int added = shape.rank() - this->shape().rank();
  for (int axis = 0; axis < this->shape().rank(); ++axis) {
    const int64_t extent = this->shape()[axis];
    if (added < 0 || (extent != 1 && extent != shape[added + axis]))
      throw InvalidArgument(
          fmt::format("cannot broadcast {} to {}", to_string(this->shape()), to_string(shape)));
  }
  shape.elements();
  return shape == this->shape() ? *this : apply(Broadcast{shape}, *this);
}

Tensor Tensor::reshape(const Shape& shape) const {
  const int64_t count = this->shape().elements();
  if (std::ranges::count(shape, -1) > 1)
    throw InvalidArgument(to_string(shape) + " has more than one -1");
  Shape whole = shape;
  if (const auto rest = std::ranges::find(whole, -1); rest != whole.end()) {
    *rest = 1;
    const int64_t others = whole.elements();
    if (others == 0)
      throw InvalidArgument(
          fmt::format("the -1 in {} could stand for any length", to_string(shape)));
    *rest = count / others;
  }
  if (whole.elements() != count)
    throw InvalidArgument(
        fmt::format("cannot reshape {} to {}", to_string(this->shape()), to_string(shape)));
  return apply(Reshape{whole}, to(MemoryFormat::channels_first));
}

}  // namespace tarn
