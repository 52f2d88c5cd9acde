#pragma once

#include <fmt/format.h>
#include <zlib.h>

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
  /// It is dense, and on the host.
  void add(const Tensor& tensor) {
    add(fmt::format("{} {}", to_string(tensor.dtype()), to_string(tensor.shape())));
    add_bytes(tensor.raw_data(), tensor.type().bytes());
  }

  std::string text() const { return fmt::format("{:08x}", sum_); }

 private:
  void add_bytes(const void* bytes, std::size_t count) {
    if (count > 0) sum_ = crc32_z(sum_, static_cast<const Bytef*>(bytes), count);
  }

  uLong sum_ = 0;
};

}  // namespace tarn::nn
