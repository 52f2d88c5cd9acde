#include "tarn/shape.hpp"

#include <fmt/ranges.h>

#include <array>
#include <ostream>

#include "tarn/error.hpp"

namespace tarn {
namespace {

constexpr std::array<std::string_view, 9> dtype_names{"f32", "f64", "f16", "bf16", "i32",
                                                      "i64", "u8",  "i8",  "bool"};

[[noreturn]] void throw_overflow(int64_t a, char operation, int64_t b) {
  throw InvalidArgument(
      fmt::format("a size is too large: {} {} {} overflows 64 bits", a, operation, b));
}

}  // namespace

std::string_view to_string(DType dtype) { return dtype_names.at(static_cast<std::size_t>(dtype)); }

DType parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < dtype_names.size(); ++i) {
    if (dtype_names[i] == name) return static_cast<DType>(i);
  }
  throw InvalidArgument(
      fmt::format("unknown type \"{}\"; use one of {}", name, fmt::join(dtype_names, ", ")));
}

DType promote(DType a, DType b) {
  const auto kind = [](DType dtype) {
    return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1;
  };
  if (kind(a) != kind(b)) return kind(a) > kind(b) ? a : b;
  if (a == b || size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_floating(a) ? DType::f32 : DType::i32;
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw_overflow(a, '+', b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw_overflow(a, '*', b);
  return product;
}

int64_t Shape::elements() const {
  // An empty axis must not hide an overflow in the others, because strides multiply them.
  int64_t product = 1;
  bool has_empty_axis = false;
  for (const int64_t extent : *this) {
    if (extent < 0)
      throw InvalidArgument(fmt::format("shape {} has a negative extent", to_string(*this)));
    if (extent == 0) {
      has_empty_axis = true;
    } else if (__builtin_mul_overflow(product, extent, &product)) {
      throw InvalidArgument(
          fmt::format("shape {} is too large: its size overflows 64 bits", to_string(*this)));
    }
  }
  return has_empty_axis ? 0 : product;
}

int Shape::resolve_axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) {
    throw InvalidArgument(fmt::format("shape {} has no axis {}", to_string(*this), axis));
  }
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto extent = result.end() - shorter.rank();
  for (const int64_t other : shorter) {
    if (*extent != other && *extent != 1 && other != 1)
      throw InvalidArgument(
          fmt::format("the shapes {} and {} do not broadcast", to_string(a), to_string(b)));
    if (other != 1) *extent = other;
    ++extent;
  }
  return result;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

std::string_view to_string(MemoryFormat format) {
  return format == MemoryFormat::channels_last ? "channels_last" : "channels_first";
}

MemoryFormat parse_memory_format(std::string_view name) {
  for (const MemoryFormat format : {MemoryFormat::channels_first, MemoryFormat::channels_last}) {
    if (name == to_string(format)) return format;
  }
  throw InvalidArgument(
      fmt::format("unknown memory format \"{}\"; use channels_first or channels_last", name));
}

int64_t TensorType::bytes() const { return checked_mul(shape.elements(), size_of(dtype)); }

Shape TensorType::strides() const {
  Shape strides(shape.size());
  int64_t step = 1;
  const auto place = [&](int axis) {
    strides[axis] = step;
    step = checked_mul(step, std::max<int64_t>(shape[axis], 1));
  };
  const bool channels_inside = format == MemoryFormat::channels_last && shape.rank() > 2;
  if (channels_inside) place(1);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (axis != 1 || !channels_inside) place(axis);
  }
  return strides;
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}{}", to_string(type.dtype), to_string(type.shape),
                     type.format == MemoryFormat::channels_last ? " channels_last" : "");
}

}  // namespace tarn
