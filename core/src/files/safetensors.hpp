#pragma once

#include "tarn/files.hpp"

namespace tarn {

using Metadata = std::map<std::string, std::string>;

struct StoredTensors {
  NamedTensors tensors;
  /// A file holds a shared tensor once, under one name. Its metadata maps the others to that.
  std::map<std::string, std::string> aliases;
  Metadata metadata;
};

StoredTensors read_safetensors(const std::filesystem::path& path);
/// Without reading the tensors. The index of a sharded file has none.
Metadata read_metadata(const std::filesystem::path& path);

void write_safetensors(PendingFile& file, const NamedTensors& tensors, const Metadata& metadata);

}  // namespace tarn
