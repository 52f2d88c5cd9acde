#pragma once

// Labels are checked before the first step, which may be hours before a bad one is reached.

#include <tarn/nn/recipe.hpp>

namespace tarn::cli {

/// All of a file's labels, in the type that the loss takes for a model's output of that shape.
Tensor checked_labels(const Tensor& labels, const Shape& output, const nn::LossConfig& loss);

/// Throws unless such an output can tell `count` classes apart, and returns how many it can.
int64_t check_classes(int64_t count, const Shape& output, const nn::LossConfig& loss);

}  // namespace tarn::cli
