#pragma once

// Tensors in files. Readers give tensors on the device "cpu"; writers take them from any device.

#include <filesystem>
#include <iosfwd>
#include <map>
#include <string>

#include "tarn/tensor.hpp"

namespace tarn {

/// Versions 1 to 3, C or Fortran order, either byte order. Integers of a type that tensors
/// lack widen to i32 or i64.
Tensor load_npy(const std::filesystem::path& path);
/// NumPy has no bf16, so that is written as f32.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

/// An upright PNG, JPEG or WebP as f32 `[1, C, H, W]` in 0..1. With `channels` 0, C is the file's
/// own.
Tensor load_picture(const std::filesystem::path& path, int channels = 0);
/// PNG or JPEG, by the extension, from `[1, C, H, W]`, `[C, H, W]` or `[H, W]`. Values are
/// clamped to 0..1, except in u8, where white is 255.
void save_picture(const std::filesystem::path& path, const Tensor& tensor);

using NamedTensors = std::map<std::string, Tensor>;

/// One file, or all the shards that an index in JSON lists. 8-bit floats become f16, and integers
/// widen as in `load_npy`.
NamedTensors load_safetensors(const std::filesystem::path& path);
void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

/// An output that appears whole, at `commit()`, or not at all. The functions above all use it.
class PendingFile {
 public:
  explicit PendingFile(const std::filesystem::path& path);
  ~PendingFile();
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  /// Where the path leads, through any links.
  const std::filesystem::path& target() const { return target_; }
  void write(std::string_view bytes);
  void commit();

 private:
  /// Opened at the first write.
  int descriptor();

  std::filesystem::path path_;
  std::filesystem::path target_;
  /// Empty for a pipe, a device or an open descriptor, which is written directly.
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  /// Whether the file is in its folder, as `temporary_`.
  bool has_name_ = false;
};

/// For a program with several outputs: write them all, then commit them all.
void write_npy(PendingFile& file, const Tensor& tensor);
void write_picture(PendingFile& file, const Tensor& tensor);
void write_safetensors(PendingFile& file, const NamedTensors& tensors);

}  // namespace tarn
