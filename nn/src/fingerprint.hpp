#pragma once

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <string>

#include "tarn/tensor.hpp"

namespace tarn::nn {

/// A short text that changes with whatever was added, to notice a mix-up.
class Fingerprint {
 public:
  void add(std::string_view text) {
    add_bytes(text.data(), text.size());
    add_bytes("", 1);
  }
  /// Samples on the host. A large array may lie unread in a file, so only pieces of it count, which
  /// are spread evenly.
  void add(const Tensor& array) {
    add(fmt::format("{} {}", to_string(array.dtype()), to_string(array.shape())));
    if (array.shape().elements() == 0) return;
    const int64_t samples = array.shape()[0];
    const int64_t length = ceil_div(piece_bytes, array.type().bytes() / samples);
    const int64_t step = std::max(length, ceil_div(samples, most_pieces));
    for (int64_t first = 0; first < samples; first += step) {
      const Tensor piece =
          array.slice(0, first, std::min(first + length, samples)).to(MemoryFormat::channels_first);
      add_bytes(piece.raw_data(), piece.type().bytes());
    }
  }

  std::string text() const { return fmt::format("{:08x}", sum_); }

 private:
  static constexpr int64_t piece_bytes = 1 << 20;
  static constexpr int64_t most_pieces = 64;

  void add_bytes(const void* bytes, std::size_t count) {
    if (count > 0) sum_ = crc32_z(sum_, static_cast<const Bytef*>(bytes), count);
  }

  uLong sum_ = 0;
};

}  // namespace tarn::nn
