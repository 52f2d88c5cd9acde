#pragma once

#include <vector>

#include "tarn/backend.hpp"

namespace tarn {

/// The tensors that an operator takes. A Copy has none, because its views are not dense.
struct Signature {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
};

/// Throws InvalidArgument unless backends can rely on `op`.
void validate(const Op& op);

/// Whether `op` has nothing to write.
bool is_empty(const Op& op);

Signature signature(const Op& op, const Kernel& kernel);

}  // namespace tarn
