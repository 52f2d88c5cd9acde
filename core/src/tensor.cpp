#include "tarn/tensor.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

#include "core/src/autodiff/tape.hpp"
#include "core/src/graph/apply.hpp"
#include "core/src/internals.hpp"
#include "core/src/scramble.hpp"
#include "tarn/plan.hpp"

namespace tarn {
namespace {

/// The addresses that a view with elements reaches.
Range reach(const Tensor& tensor, const void* first) {
  const auto start = reinterpret_cast<std::intptr_t>(first);
  const int64_t size = size_of(tensor.dtype());
  Range bytes{start, start + size};
  for (int axis = 0; axis < tensor.shape().rank(); ++axis) {
    const int64_t step = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * size;
    (step < 0 ? bytes.begin : bytes.end) += step;
  }
  return bytes;
}

/// A dense copy on another device, or on another stream.
Tensor transferred(const Tensor& tensor, const Device& device) {
  const Tensor source = tensor.to(tensor.memory_format());
  Tensor target(tensor.type(), device);
  const int64_t bytes = tensor.type().bytes();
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

Tensor Tensor::ones_like(const Tensor& other) {
  if (is_traced(other))
    return full({{}, other.dtype()}, 1, other.device()).broadcast_to(other.shape());
  return full(other.type(), 1, other.device());
}

Tensor Tensor::random(const Shape& shape, const Device& device, DType dtype, std::uint64_t seed) {
  if (!is_floating(dtype)) throw InvalidArgument("random values are floating-point");
  const Tensor tensor({shape}, device.backend().is_host() ? device : Device());
  auto* values = tensor.data<float>();
  const int64_t count = shape.elements();
  const std::uint64_t start = scramble(seed + 1);
#pragma omp parallel for if (count > 65536)
  for (int64_t i = 0; i < count; ++i) values[i] = 2 * random_unit(start, i) - 1;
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

MemoryFormat Tensor::memory_format() const { return nearest_format(strides()); }

bool Tensor::is_dense(MemoryFormat format) const {
  return tarn::is_dense(shape(), strides(), format);
}

bool Tensor::may_overlap(const Tensor& other) const {
  if (shape().elements() == 0 || other.shape().elements() == 0) return false;
  const Range own = reach(*this, view().data);
  const Range others = reach(other, other.view().data);
  return own.begin < others.end && others.begin < own.end;
}

void* Tensor::raw_data() const {
  if (is_placeholder()) {
    throw InvalidArgument(fmt::format(
        fmt::runtime((is_traced(*this)
                          ? "{} is being traced, so it has no values; a module that reads or "
                            "writes a tensor's memory must override output_shape()"
                          : "{} is a placeholder without values")),
        to_string(type())));
  }
  if (view_->marks.watch != nullptr) view_->marks.watch->note_escape();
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

Tensor Internals::restrided(const Tensor& tensor, Strided layout) {
  const Tensor::View& old = tensor.view();
  void* data = old.data == nullptr
                   ? nullptr
                   : static_cast<std::byte*>(old.data) + layout.offset * size_of(old.dtype);
  return Tensor(Tensor::View{std::move(layout.shape), std::move(layout.strides), old.dtype,
                             old.device, data, old.owner, old.placeholder, old.read_only});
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

Tensor Tensor::to(const Device& device) const {
  if (device == this->device() || (is_traced(*this) && device.shares_memory_with(this->device())))
    return *this;
  return recorded_linear(
      *this, [&] { return transferred(*this, device); },
      [home = this->device()](const Tensor& dy) { return dy.to(home); });
}

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : copied_as({shape(), dtype, memory_format()});
}

Tensor Tensor::to(MemoryFormat format) const {
  if (!is_dense(format)) return copied_as({shape(), dtype(), format});
  if (memory_format() == format) return *this;
  // Dense in both formats, as a 1x1 picture is: only the strides of unit axes change.
  return Internals::marked(Internals::restrided(*this, Strided::dense({shape(), dtype(), format})),
                           view().marks);
}

Tensor Tensor::clone() const { return copied_as(type()); }

Tensor Tensor::copied_as(const TensorType& type) const {
  const auto copy = [&] {
    if (is_placeholder()) return converted(*this, type);
    Tensor result(type, device());
    result.copy_from(*this);
    return result;
  };
  return recorded_linear(*this, copy, [own = dtype()](const Tensor& dy) { return dy.to(own); });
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
  KeptMemory::note_write(*this);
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

  const Untaped only_looking;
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
