#pragma once

#include "tarn/files.hpp"

namespace tarn {

/// As `load_npy`, but it maps the file like `map_file`, unless the values must be converted.
Tensor map_npy(const std::filesystem::path& path);

}  // namespace tarn
