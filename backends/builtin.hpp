#pragma once

// The one entry point of each built-in backend.

#include <memory>
#include <string>
#include <vector>

#include "tarn/backend.hpp"

namespace tarn::reference {
std::shared_ptr<Backend> open();
}

namespace tarn::onednn {
/// `arithmetic`, unless null, runs what lies between oneDNN's operators.
std::shared_ptr<Backend> open(std::shared_ptr<Backend> arithmetic);
}  // namespace tarn::onednn

namespace tarn::simd {
/// `reference`, unless null, takes over what would overflow in its kernels.
std::shared_ptr<Backend> open(std::shared_ptr<Backend> reference);
}  // namespace tarn::simd

namespace tarn::cuda {
/// Throws Unsupported, with the reason, if there is no such GPU.
std::shared_ptr<Backend> open(int index);
/// Where to look for NVIDIA's libraries before asking the system. Fill it before opening a GPU.
inline std::vector<std::string> library_folders;
}  // namespace tarn::cuda
