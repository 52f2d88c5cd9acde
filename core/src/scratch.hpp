#pragma once

#include <utility>

#include "tarn/backend.hpp"

namespace tarn {

/// Puts `bytes` behind the `used` ones of a kernel's scratch, and returns where they start.
inline int64_t append_scratch(int64_t& used, int64_t bytes) {
  const int64_t start = round_up(used, scratch_alignment);
  used = checked_add(start, bytes);
  return start;
}

template <class Void>
Void* advanced(Void* pointer, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return static_cast<Byte*>(pointer) + bytes;
}

}  // namespace tarn
