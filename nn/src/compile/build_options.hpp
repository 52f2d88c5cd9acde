#pragma once

#include "core/src/graph/build.hpp"
#include "tarn/nn/compile.hpp"

namespace tarn::nn {

inline BuildOptions build_options(const CompileOptions& options) {
  return {.tune = true,
          .allow_tf32 = options.allow_tf32,
          .deterministic = options.deterministic,
          .replays = options.use_graph};
}

}  // namespace tarn::nn
