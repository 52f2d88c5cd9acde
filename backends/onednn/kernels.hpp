#pragma once

#include "tarn/backend.hpp"

namespace tarn::onednn {

Prepared prepare(const Pool& op);
Prepared prepare(const PoolBackward& op);
Prepared prepare(const Matmul& op);
Prepared prepare(const MatmulLayer& op);
Prepared prepare(const Convolution& op);
/// `arithmetic` runs the activation. oneDNN's own ReLU and sigmoid turn NaN into a number.
Prepared prepare(const ConvolutionLayer& op, Backend* arithmetic);

inline const Declined no_fast_kernel{"it has no fast kernel for this type and layout"};
inline const Declined only_f32{"it runs f32 only"};
inline const Declined too_large{
    "it takes less than 2 GiB at a time, and this tensor cannot be split so"};

}  // namespace tarn::onednn
