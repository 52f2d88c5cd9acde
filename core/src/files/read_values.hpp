#pragma once

#include <algorithm>
#include <utility>

#include "core/src/files/file.hpp"

namespace tarn {

/// Reads values of the type `Stored` into a tensor of `Kept`, which is wider if tensors have no
/// such type.
template <class Stored, class Kept = Stored>
Tensor read_values(BinaryReader& file, const Shape& shape, bool big_endian) {
  const int64_t count = shape.elements();
  const Tensor bytes = file.read_tensor({{checked_mul(count, sizeof(Stored))}, DType::u8},
                                        "shape " + to_string(shape));
  auto* raw = bytes.data<std::uint8_t>();
  for (int64_t i = 0; big_endian && i < count; ++i)
    std::reverse(raw + i * sizeof(Stored), raw + (i + 1) * sizeof(Stored));
  if constexpr (std::is_same_v<Stored, Kept>) {
    return Tensor::borrow(raw, {shape, dtype_of<Kept>()}, {}, std::make_shared<Tensor>(bytes));
  } else {
    Tensor wide({shape, dtype_of<Kept>()}, {});
    const auto* stored = static_cast<const Stored*>(bytes.raw_data());
    if (!std::all_of(stored, stored + count,
                     [](Stored value) { return std::in_range<Kept>(value); })) {
      throw InvalidArgument("it holds integers too large for i64; save it as floats");
    }
    std::copy_n(stored, count, wide.data<Kept>());
    return wide;
  }
}

/// A file may hold any byte for true.
inline Tensor read_bools(BinaryReader& file, const Shape& shape, bool big_endian) {
  return read_values<std::uint8_t>(file, shape, big_endian).to(DType::boolean);
}

}  // namespace tarn
