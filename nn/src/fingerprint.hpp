#pragma once

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <string>

#include "core/src/scramble.hpp"
#include "tarn/ranks.hpp"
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
    const Pieces pieces{array};
    const int64_t step = std::max(pieces.length, ceil_div(pieces.samples, most_pieces));
    for (int64_t first = 0; first < pieces.samples; first += step) add_values(pieces.from(first));
  }
  /// All of a tensor on the host.
  void add_values(const Tensor& values) {
    const Tensor dense = values.to(MemoryFormat::channels_first);
    add_bytes(dense.raw_data(), dense.type().bytes());
  }

  /// Of every value of these arrays. Each rank reads only its part, and any number of ranks gives
  /// the same text.
  static std::string of_all(const Tensors& arrays, const Ranks& ranks) {
    std::uint32_t total = 0;
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      if (arrays[i].shape().elements() == 0) continue;
      const Pieces pieces{arrays[i]};
      const Range own = ranks.share_of(ceil_div(pieces.samples, pieces.length));
      for (int64_t number = own.begin; number < own.end; ++number) {
        const int64_t first = number * pieces.length;
        Fingerprint piece;
        piece.add(fmt::format("{} {}", i, first));
        piece.add_values(pieces.from(first));
        // A plain sum of CRCs would often miss two pieces that changed places.
        total += static_cast<std::uint32_t>(scramble(piece.sum_));
      }
    }
    const double all = ranks.sum({static_cast<double>(total)})[0];
    return fmt::format("{:08x}", static_cast<std::uint32_t>(static_cast<std::uint64_t>(all)));
  }

  std::string text() const { return fmt::format("{:08x}", sum_); }

 private:
  static constexpr int64_t piece_bytes = 1 << 20;
  static constexpr int64_t most_pieces = 64;

  /// Runs of whole samples, of about `piece_bytes` each.
  struct Pieces {
    Tensor array;
    int64_t samples = array.shape()[0];
    int64_t length = ceil_div(piece_bytes, array.type().bytes() / samples);

    Tensor from(int64_t first) const {
      return array.slice(0, first, std::min(first + length, samples));
    }
  };

  void add_bytes(const void* bytes, std::size_t count) {
    if (count > 0) sum_ = crc32_z(sum_, static_cast<const Bytef*>(bytes), count);
  }

  uLong sum_ = 0;
};

}  // namespace tarn::nn
