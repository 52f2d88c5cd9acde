#include "backends/simd/backend.hpp"

#include "backends/builtin.hpp"
#include "backends/simd/gather.hpp"
#include "backends/simd/products/products.hpp"
#include "core/src/ops/fused.hpp"

namespace tarn::simd {
namespace {

/// Whether it changes between floating-point types along runs that vectors can take.
bool converts_rows(const Copy& op) {
  const Copy copy = op.simplified();
  return copy.x_dtype != copy.y_dtype && at_least_f32(copy.x_dtype) == DType::f32 &&
         at_least_f32(copy.y_dtype) == DType::f32 && copy.x_strides.back() == 1 &&
         copy.y_strides.back() == 1;
}

class Simd final : public HostBackend {
 public:
  explicit Simd(Means means) : means_(std::move(means)) {}

  std::string description() const override {
    return std::string("vector kernels on Highway, ") + means_.targets.front().name;
  }

  Prepared prepare(const Op& op) override {
    const Kernels& widest = means_.targets.front();
    if (const auto* pool = std::get_if<Pool>(&op)) return pool_kernel(*pool, means_);
    if (const auto* pool = std::get_if<PoolBackward>(&op)) return pool_kernel(*pool, means_);
    if (const auto* variant = std::get_if<PoolVariant>(&op);
        variant != nullptr && !variant->last_nan_wins)
      return pool_kernel(variant->pool, means_);
    if (const auto* fused = std::get_if<Fused>(&op)) return program_kernel(*fused, widest);
    if (std::optional<Prepared> product = product_kernel(op, widest)) return *product;
    if (const auto* gather = std::get_if<Gather>(&op)) return kernel_for(*gather);
    if (const auto* scatter = std::get_if<ScatterAdd>(&op)) return kernel_for(*scatter);
    if (const auto* put = std::get_if<Put>(&op)) return kernel_for(*put);
    if (const auto* copy = std::get_if<Copy>(&op); copy != nullptr && converts_rows(*copy))
      return prepare(as_fused(*copy));
    return HostBackend::prepare(op);
  }

 private:
  Means means_;
};

}  // namespace

std::shared_ptr<Backend> open_with(Means means) { return std::make_shared<Simd>(std::move(means)); }

std::shared_ptr<Backend> open(std::shared_ptr<Backend> reference) {
  return open_with({.targets = supported_targets(), .for_extreme_powers = std::move(reference)});
}

}  // namespace tarn::simd
