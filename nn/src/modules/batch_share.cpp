#include "nn/src/modules/batch_share.hpp"

#include <utility>

#include "core/src/graph/trace.hpp"

namespace tarn::nn {
namespace {

constinit thread_local const BatchShare* innermost = nullptr;

}  // namespace

BatchShare::BatchShare(Facts given)
    : facts(std::move(given)), outer_(std::exchange(innermost, this)) {}

BatchShare::~BatchShare() { innermost = outer_; }

const BatchShare* BatchShare::current() { return innermost; }

Tensors BatchShare::sum(const Tensors& values) const {
  std::vector<TensorType> types;
  for (const Tensor& value : values) types.push_back({value.shape(), value.dtype()});
  return sum(values, types);
}

Tensors BatchShare::sum(const Tensors& values, const std::vector<TensorType>& types) const {
  const auto compute = [&] {
    return Trace::active()->record(Collective{facts.link, sums_++, facts.is_empty}, values, types);
  };
  // Each rank's value reaches the loss of every rank.
  return recorded(values, compute, [&](const Tensors&) {
    return Pullback{{}, [this](const Backward& call) { return sum(call.dy); }};
  });
}

}  // namespace tarn::nn
