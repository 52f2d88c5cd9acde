#pragma once

#include "core/src/ranks/transport.hpp"

namespace tarn::cuda {

/// Joins this rank's GPU to those of the others. Throws Unsupported if there is no NCCL.
std::unique_ptr<Link> nccl_link(int gpu, const Ranks& ranks);

}  // namespace tarn::cuda
