#pragma once

// Functions of tensors. Like the operators and a tensor's own methods, they are traced, fused and
// differentiated. Those that work element by element broadcast as NumPy does.

#include "tarn/tensor.hpp"

namespace tarn {

Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Ties go to the even neighbour.
Tensor round(const Tensor& x);
Tensor isnan(const Tensor& x);

// These turn integers into f32.
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor pow(const Operand& base, const Operand& exponent);

// These pass NaN on.
Tensor relu(const Tensor& x);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor clamp(const Tensor& x, const Operand& least, const Operand& most);

/// `condition` holds bools.
Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false);

/// NumPy's: the last two axes are matrices, the others broadcast, and either side may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace tarn
