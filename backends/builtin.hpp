#pragma once

// The one entry point of each built-in backend.

#include <memory>

#include "tarn/backend.hpp"

namespace tarn::reference {
std::shared_ptr<Backend> open();
}

namespace tarn::onednn {
/// `arithmetic`, unless null, runs what lies between oneDNN's operators.
std::shared_ptr<Backend> open(std::shared_ptr<Backend> arithmetic);
}  // namespace tarn::onednn

namespace tarn::simd {
std::shared_ptr<Backend> open();
}

namespace tarn::cuda {
/// Throws Unsupported, with the reason, if there is no such GPU.
std::shared_ptr<Backend> open(int index);
}  // namespace tarn::cuda
