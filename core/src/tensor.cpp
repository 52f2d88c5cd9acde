#include "tarn/tensor.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ostream>

#include "tarn/plan.hpp"

namespace tarn {
namespace {

/// SplitMix64's output function: any element's value comes from its position alone.
std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

/// The addresses that a view with elements reaches.
Range reach(const Tensor& tensor) {
  const auto start = reinterpret_cast<std::intptr_t>(tensor.raw_data());
  const int64_t size = size_of(tensor.dtype());
  Range bytes{start, start + size};
  for (int axis = 0; axis < tensor.shape().rank(); ++axis) {
    const int64_t step = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * size;
    (step < 0 ? bytes.begin : bytes.end) += step;
  }
  return bytes;
}

}  // namespace

Tensor::Tensor(const TensorType& type, const Device& device) {
  std::shared_ptr<void> memory = device.allocate(type.bytes());
  view_ = std::make_shared<const View>(
      View{type.shape, type.strides(), type.dtype, device, memory.get(), std::move(memory)});
}

Tensor Tensor::full(const TensorType& type, double value, const Device& device) {
  Tensor tensor(type, device);
  device.plan(Fill{type, value}).run({}, {tensor});
  return tensor;
}

Tensor Tensor::zeros(const Shape& shape, const Device& device, DType dtype) {
  return full({shape, dtype}, 0, device);
}

Tensor Tensor::ones_like(const Tensor& other) { return full(other.type(), 1, other.device()); }

Tensor Tensor::random(const Shape& shape, const Device& device, DType dtype, std::uint64_t seed) {
  if (!is_floating(dtype)) throw InvalidArgument("random values are floating-point");
  const Tensor tensor({shape}, device.backend().is_host() ? device : Device());
  auto* values = tensor.data<float>();
  const int64_t count = shape.elements();
  const std::uint64_t start = scramble(seed + 1);
#pragma omp parallel for if (count > 65536)
  for (int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(scramble(start + i * 0x9e3779b97f4a7c15) >> 40) * 0x1p-23F - 1;
  }
  return tensor.to(dtype).to(device);
}

Tensor Tensor::from_host(const TensorType& type, const void* values, int64_t count,
                         const Device& device) {
  if (count != type.shape.elements()) {
    throw InvalidArgument(fmt::format("shape {} takes {} values, but got {}", to_string(type.shape),
                                      type.shape.elements(), count));
  }
  Tensor tensor(type, device);
  if (count > 0) device.backend().upload(tensor.raw_data(), values, type.bytes(), device.stream());
  return tensor;
}

Tensor Tensor::borrow(void* data, const TensorType& type, const Device& device,
                      std::shared_ptr<void> owner) {
  return borrow_strided(data, type.shape, type.strides(), type.dtype, device, std::move(owner));
}

Tensor Tensor::borrow_strided(void* data, Shape shape, Shape strides, DType dtype,
                              const Device& device, std::shared_ptr<void> owner) {
  if (strides.size() != shape.size()) {
    throw InvalidArgument(
        fmt::format("strides {} do not match shape {}", to_string(strides), to_string(shape)));
  }
  const bool usable =
      data != nullptr && reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0;
  if (shape.elements() > 0 && !usable) {
    throw InvalidArgument(fmt::format("cannot borrow {}: it must be aligned for {}, and not null",
                                      data, to_string(dtype)));
  }
  return Tensor(View{std::move(shape), std::move(strides), dtype, device, data, std::move(owner)});
}

Tensor Tensor::placeholder(const TensorType& type, const Device& device) {
  type.bytes();
  return Tensor(View{type.shape, type.strides(), type.dtype, device, nullptr, nullptr, true});
}

const Tensor::View& Tensor::view() const {
  if (!defined()) throw InvalidArgument("the tensor is undefined");
  return *view_;
}

MemoryFormat Tensor::memory_format() const {
  const Shape& steps = strides();
  const bool channels_inside = steps.rank() > 2 && steps[1] > 0 && steps[1] < steps.back();
  return channels_inside ? MemoryFormat::channels_last : MemoryFormat::channels_first;
}

bool Tensor::is_dense(MemoryFormat format) const {
  const Shape& extents = shape();
  int64_t step = 1;
  const auto follows = [&](int axis) {
    const bool in_place = extents[axis] == 1 || strides()[axis] == step;
    step *= extents[axis];
    return in_place;
  };
  const bool channels_inside = format == MemoryFormat::channels_last && extents.rank() > 2;
  bool dense = !channels_inside || follows(1);
  for (int axis = extents.rank() - 1; axis >= 0; --axis) {
    if (axis != 1 || !channels_inside) dense &= follows(axis);
  }
  return dense || step == 0;
}

bool Tensor::may_overlap(const Tensor& other) const {
  if (shape().elements() == 0 || other.shape().elements() == 0) return false;
  const Range own = reach(*this);
  const Range others = reach(other);
  return own.begin < others.end && others.begin < own.end;
}

void* Tensor::raw_data() const {
  if (is_placeholder()) {
    throw InvalidArgument(fmt::format(
        "{} is a placeholder without values; a module that uses a tensor's own methods, "
        "and not only the functions in tarn::nn, must override output_shape()",
        to_string(type())));
  }
  return view_->data;
}

void Tensor::require_dtype(DType wanted) const {
  if (dtype() != wanted) {
    throw InvalidArgument(
        fmt::format("the tensor holds {}, not {}", to_string(dtype()), to_string(wanted)));
  }
}

void Tensor::require_writable() const {
  if (is_read_only()) throw InvalidArgument("the tensor is read-only; write to a clone() of it");
}

Tensor Tensor::restrided(Shape shape, Shape strides, int64_t offset) const {
  auto* data = static_cast<std::byte*>(raw_data());
  if (shape.elements() > 0) data += offset * size_of(dtype());
  return Tensor(View{std::move(shape), std::move(strides), dtype(), device(), data, view_->owner,
                     false, is_read_only()});
}

Tensor Tensor::slice(int axis, int64_t begin, int64_t end, int64_t step) const {
  axis = shape().resolve_axis(axis);
  if (begin < 0 || end < begin || end > shape()[axis] || step < 1) {
    throw InvalidArgument(fmt::format("cannot slice {} to {} by {} from axis {} of {}", begin, end,
                                      step, axis, to_string(shape())));
  }
  Shape extents = shape();
  Shape steps = strides();
  extents[axis] = ceil_div(end - begin, step);
  if (extents[axis] > 1) steps[axis] *= step;
  return restrided(std::move(extents), std::move(steps), begin * strides()[axis]);
}

Tensor Tensor::permute(const std::vector<int>& order) const {
  std::vector<int> axes(shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    throw InvalidArgument(fmt::format("[{}] is no order of the axes of {}", fmt::join(order, ", "),
                                      to_string(shape())));
  }
  Shape extents;
  Shape steps;
  for (const int axis : order) {
    extents.push_back(shape()[axis]);
    steps.push_back(strides()[axis]);
  }
  return restrided(std::move(extents), std::move(steps));
}

Tensor Tensor::broadcast_to(const Shape& shape) const {
  const int added = shape.rank() - this->shape().rank();
  Shape steps(shape.size());
  for (int axis = 0; axis < this->shape().rank(); ++axis) {
    const int64_t extent = this->shape()[axis];
    if (added < 0 || (extent != 1 && extent != shape[added + axis])) {
      throw InvalidArgument(
          fmt::format("cannot broadcast {} to {}", to_string(this->shape()), to_string(shape)));
    }
    if (extent != 1) steps[added + axis] = strides()[axis];
  }
  return restrided(shape, std::move(steps));
}

Tensor Tensor::read_only() const {
  View guarded = view();
  guarded.read_only = true;
  return Tensor(std::move(guarded));
}

Tensor Tensor::on_stream(Stream stream) const {
  if (stream == device().stream()) return *this;
  View moved = view();
  moved.device = device().on_stream(stream);
  return Tensor(std::move(moved));
}

Tensor Tensor::reshape(const Shape& shape) const {
  if (shape.elements() != this->shape().elements()) {
    throw InvalidArgument(
        fmt::format("cannot reshape {} to {}", to_string(this->shape()), to_string(shape)));
  }
  return to(MemoryFormat::channels_first).restrided(shape, TensorType{shape}.strides());
}

Tensor Tensor::to(const Device& device) const {
  if (device == this->device()) return *this;
  const Tensor source = to(memory_format());
  Tensor target(type(), device);
  const int64_t bytes = type().bytes();
  if (bytes == 0) return target;
  Backend& backend = source.device().backend();
  if (backend.is_host()) {
    device.backend().upload(target.raw_data(), source.raw_data(), bytes, device.stream());
  } else if (device.backend().is_host()) {
    backend.download(target.raw_data(), source.raw_data(), bytes, source.device().stream());
  } else if (device.shares_memory_with(source.device())) {
    // Two streams have no order, so wait for the source to be written, and then to be read.
    source.device().synchronize();
    target.copy_from(source);
    device.synchronize();
  } else {
    return source.to(Device()).to(device);
  }
  return target;
}

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : copied_as({shape(), dtype, memory_format()});
}

Tensor Tensor::to(MemoryFormat format) const {
  if (!is_dense(format)) return copied_as({shape(), dtype(), format});
  if (memory_format() == format) return *this;
  // Dense in both formats, as a 1x1 picture is: only the strides of unit axes change.
  return restrided(shape(), TensorType{shape(), dtype(), format}.strides());
}

Tensor Tensor::clone() const { return copied_as(type()); }

Tensor Tensor::copied_as(const TensorType& type) const {
  raw_data();
  Tensor copy(type, device());
  copy.copy_from(*this);
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.shape() != shape() || !source.device().shares_memory_with(device())) {
    throw InvalidArgument(fmt::format("cannot copy {} on {} into {} on {}",
                                      to_string(source.shape()), source.device().name(),
                                      to_string(shape()), device().name()));
  }
  require_writable();
  if (shape().elements() == 0) return;
  for (int axis = 0; axis < shape().rank(); ++axis) {
    if (shape()[axis] > 1 && strides()[axis] == 0)
      throw InvalidArgument("cannot write into a broadcast view");
  }
  const Tensor x = may_overlap(source) ? source.clone() : source;
  device()
      .plan(Copy{shape(), x.strides(), strides(), x.dtype(), dtype()}.simplified())
      .launch({.in = {x.raw_data()}, .out = {raw_data()}});
}

void Tensor::to_host(void* values, DType dtype) const {
  const Tensor source = device().backend().is_host() ? *this : to(Device());
  borrow(values, {shape(), dtype}, source.device()).copy_from(source);
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "undefined";
  out << to_string(tensor.type());
  if (tensor.is_placeholder()) return out << " placeholder";

  constexpr int64_t most_shown = 16;
  Tensor corner = tensor;
  for (int axis = 0; axis < tensor.shape().rank(); ++axis) {
    const Shape inside(tensor.shape().begin() + axis + 1, tensor.shape().end());
    const int64_t needed = ceil_div(most_shown, std::max<int64_t>(inside.elements(), 1));
    corner = corner.slice(axis, 0, std::min(needed, tensor.shape()[axis]));
  }
  std::vector<double> values = corner.to_vector<double>();
  values.resize(std::min<std::size_t>(values.size(), most_shown));
  const int digits = is_floating(tensor.dtype()) ? 6 : 16;
  out << " on " << tensor.device().name() << ':';
  for (const double value : values) out << fmt::format(" {:.{}g}", value, digits);
  return out << (tensor.shape().elements() > most_shown ? " ..." : "");
}

}  // namespace tarn
