#pragma once

#include "core/src/ops/rules.hpp"

namespace tarn {

/// Of a Fused program's `reduced` form: the axes that are longer than 1.
std::uint64_t long_axes(const Shape& shape);
Shape reduced_shape(Shape domain, std::uint64_t reduced);

bool sums_across(const Fused& op);
/// Of the outputs, the inputs and the positions.
std::vector<Shape*> all_strides(Fused& op);

/// The program that only loads and stores.
Fused as_fused(const Copy& op);

/// The same work, with the chosen axes behind the others.
Fused reordered(Fused op, const std::function<bool(int axis)>& comes_last);

/// With products that are only added contracted into `fma`, and without what is repeated or what
/// nothing needs.
Fused tidied(Fused op);
Fused without_dead(Fused op);

/// Of a program with one instruction that computes.
Pullback gradient_of(const Fused& op, const Tensors& inputs, const Tensors& outputs);

/// Programs that need no whole rows, or if `op` is one, programs whose reductions are only stored.
/// Empty if it is one of those.
TensorFunction in_stages(const Fused& op, bool declined);

/// Each element's offset in a tensor of the same shape with those strides, in i64.
Tensor positions_in(const Tensor& x, const Shape& strides);

/// Uniform in [0, 1), in f32 and shaped like `x`, from an i64 key.
Tensor random_like(const Tensor& x, const Tensor& key);

}  // namespace tarn
