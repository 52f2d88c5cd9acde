#pragma once

#include "tarn/files.hpp"

namespace tarn {

struct StoredTensors {
  NamedTensors tensors;
  /// A file holds a shared tensor once, under one name. Its metadata maps the others to that.
  std::map<std::string, std::string> aliases;
};

StoredTensors read_safetensors(const std::filesystem::path& path);

}  // namespace tarn
