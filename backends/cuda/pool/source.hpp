#pragma once

#include "backends/cuda/compiler.hpp"
#include "backends/cuda/pool/blocks.hpp"

namespace tarn::cuda::pool {

/// One compiled form of a design.
struct Variant {
  Design design;
  Blocks blocks;
  /// Whether the geometry is a constant of the source rather than an argument.
  bool fixed = false;

  /// Unless `aligned`, lanes are read and written one by one.
  Source source(const Task& task, bool aligned = true) const;
};

}  // namespace tarn::cuda::pool
