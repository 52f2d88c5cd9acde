#include "nn/src/modules/batch_share.hpp"

#include <utility>

#include "core/src/graph/trace.hpp"

namespace tarn::nn {
namespace {

constinit thread_local const BatchShare* innermost_share = nullptr;

/// In the format that all ranks agree on, whichever one their kernels chose.
std::vector<TensorType> plain_types(const Tensors& values) {
  std::vector<TensorType> types;
  for (const Tensor& value : values) types.push_back({value.shape(), value.dtype()});
  return types;
}

}  // namespace

BatchShare::BatchShare(Facts given)
    : facts(std::move(given)), outer_(std::exchange(innermost_share, this)) {}

BatchShare::~BatchShare() { innermost_share = outer_; }

const BatchShare* BatchShare::current() { return innermost_share; }

Tensors BatchShare::traced_sum(const Tensors& values, const std::vector<TensorType>& types,
                               bool gives_zeros) const {
  return Trace::active()->record(Collective{facts.link, sums_++, gives_zeros || facts.is_empty},
                                 values, types);
}

Tensors BatchShare::from_first(const Tensors& values) const {
  return traced_sum(values, plain_types(values), !facts.is_first);
}

Tensors BatchShare::sum(const Tensors& values) const { return sum(values, plain_types(values)); }

Tensors BatchShare::sum(const Tensors& values, const std::vector<TensorType>& types) const {
  const auto compute = [&] { return traced_sum(values, types, false); };
  // Each rank's value reaches the loss of every rank.
  return recorded(values, compute, [&](const Tensors&) {
    return Pullback{{}, [this](const Backward& call) { return sum(call.dy); }};
  });
}

}  // namespace tarn::nn
