#pragma once

#include "core/src/ops/rules.hpp"

namespace tarn {

/// Of a Fused program's `reduced` form: the axes that are longer than 1.
std::uint64_t long_axes(const Shape& shape);
Shape reduced_shape(Shape domain, std::uint64_t reduced);

/// The program that only loads and stores.
Fused as_fused(const Copy& op);

/// With products that are only added contracted into `fma`, and without what nothing needs.
Fused tidied(Fused op);

/// Of a program with one instruction that computes.
Pullback gradient_of(const Fused& op, const Tensors& inputs, const Tensors& outputs);

/// Programs whose reductions are only stored. Empty if `op` is one.
TensorFunction in_stages(const Fused& op, bool declined);

/// Each element's offset in a tensor of the same shape with those strides, in i64.
Tensor positions_in(const Tensor& x, const Shape& strides);

/// Uniform in [0, 1), in f32 and shaped like `x`, from an i64 key.
Tensor random_like(const Tensor& x, const Tensor& key);

}  // namespace tarn
