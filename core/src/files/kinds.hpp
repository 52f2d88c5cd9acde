#pragma once

// Names a file that was given in the wrong place.

#include <filesystem>

namespace tarn {

enum class FileKind : std::uint8_t {
  unknown,
  json,
  npy,
  picture,
  safetensors,
  pytorch,
  onnx,
  lfs_pointer
};

/// From a file's first bytes, because files are often misnamed.
FileKind kind_by_start(std::string_view start);
/// Likewise, and else from its extension. A pipe is left unread.
FileKind kind_of(const std::filesystem::path& path);

/// If the file is known to be of another kind, throws an error that says so.
void refuse_other_kind(FileKind wanted, const std::filesystem::path& path);

}  // namespace tarn
