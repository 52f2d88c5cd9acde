#pragma once

#include "tarn/tensor.hpp"

namespace tarn {

/// Either both have the same leading axes, or `b` is one matrix for all the rows of `a`, and may
/// come with a bias. Types and shapes must fit.
Tensor product(const Tensor& a, const Tensor& b, const Tensor& bias = {});

/// Runs a FusedAttention. Types and shapes must fit, and none may be empty.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, double scale,
              bool is_causal);

/// With -inf wherever the key, along the last axis, comes after the query, along the one before.
Tensor without_later_keys(const Tensor& scores);

}  // namespace tarn
