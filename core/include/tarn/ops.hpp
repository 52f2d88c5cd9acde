#pragma once

// Operators as data. Each lists its buffers in the order in which a kernel gets them. Unless it has
// strides, its tensors are dense. They are aligned to no more than one element.

#include <string>
#include <variant>

#include "tarn/ops/attention.hpp"
#include "tarn/ops/convolution.hpp"
#include "tarn/ops/copy.hpp"
#include "tarn/ops/fused.hpp"
#include "tarn/ops/gather.hpp"
#include "tarn/ops/matmul.hpp"
#include "tarn/ops/pool.hpp"

namespace tarn {

using Op = std::variant<Fill, Copy, Fused, Matmul, MatmulLayer, FusedAttention, Convolution,
                        ConvolutionLayer, FrozenConvolution, Pool, PoolVariant, PoolBackward,
                        Gather, ScatterAdd, Put>;

/// The operator in a few words, for messages.
std::string to_string(const Op& op);

/// A visitor made of lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace tarn
