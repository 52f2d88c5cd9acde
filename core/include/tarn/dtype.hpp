#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tarn/half.hpp"

namespace tarn {

enum class DType : std::uint8_t { f32, f64, f16, bf16, i32, i64, u8, i8, boolean };

std::string_view to_string(DType dtype);
DType parse_dtype(std::string_view name);

constexpr bool is_floating(DType dtype) { return dtype <= DType::bf16; }

/// f32 for the 16-bit types, and otherwise `dtype` itself.
constexpr DType at_least_f32(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype;
}

/// The type of a result of both: floating-point wins over integers, and those over bool. Within
/// each kind, it is the narrowest type that holds both.
DType promote(DType a, DType b);

/// Calls `visitor(T{})` with the C++ type of `dtype`.
template <class Visitor>
constexpr decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::f32: return visitor(float{});
    case DType::f64: return visitor(double{});
    case DType::f16: return visitor(Float16{});
    case DType::bf16: return visitor(BFloat16{});
    case DType::i32: return visitor(std::int32_t{});
    case DType::i64: return visitor(std::int64_t{});
    case DType::i8: return visitor(std::int8_t{});
    case DType::boolean: return visitor(bool{});
    case DType::u8: break;
  }
  return visitor(std::uint8_t{});
}

constexpr std::int64_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto element) { return std::int64_t{sizeof element}; });
}

template <class T>
consteval DType dtype_of() {
  // A type that is no DType runs off the enum's end, and fails to compile.
  for (auto dtype = DType::f32; dtype <= DType::boolean;
       dtype = DType(static_cast<int>(dtype) + 1)) {
    if (visit_dtype(dtype, []<class U>(U) { return std::is_same_v<std::remove_cv_t<T>, U>; })) {
      return dtype;
    }
  }
  throw "tensors cannot hold this type";
}

}  // namespace tarn
