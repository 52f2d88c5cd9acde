#pragma once

#include "core/src/files/file.hpp"

namespace tarn {

/// The bytes of a file, as u8 on the host. A page is read when it is first used, and the processes
/// of one machine share it. Writing to the tensor leaves the file as it is. If the file is cut
/// short meanwhile, using the lost part raises SIGBUS.
Tensor map_file(const std::filesystem::path& path);

/// Likewise for an array that fills the file from `offset` to its end. The result is undefined if
/// the array does not fit that exactly, or would not be aligned.
Tensor map_array(const std::filesystem::path& path, int64_t offset, const TensorType& type);

}  // namespace tarn
