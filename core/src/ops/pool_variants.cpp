#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/pool.hpp"
#include "tarn/math.hpp"

namespace tarn {

TensorFunction as_plain_pooling(const Pool& op) {
  return [op](const Tensors& inputs) {
    const bool is_min = op.pooling.kind == PoolKind::min;
    const bool rounds = !is_floating(op.x.dtype) && op.pooling.kind == PoolKind::average;
    Pool plain = with_maxima(op);
    if (!is_floating(op.x.dtype)) plain.x.dtype = dtype_for_integers(op.pooling);
    const Tensor x = inputs[0].to(plain.x.dtype);
    Tensors outputs = run_pool(plain, is_min ? -x : x);
    Tensor& y = outputs[0];
    if (is_min) y = -y;
    if (rounds) y = round(round(y * grid_of_means(op.pooling)) / grid_of_means(op.pooling));
    y = y.to(op.x.dtype);
    return outputs;
  };
}

TensorFunction as_plain_pooling(const PoolBackward& op) {
  return [op](Tensors inputs) {
    if (op.forward.winners == Winners::none) inputs[1] = -inputs[1];
    return apply(PoolBackward{with_maxima(op.forward), op.factor}, inputs, {op.forward.x});
  };
}

double grid_of_means(const Pooling& pooling) {
  auto divisor = static_cast<double>(pooling.divisor_override);
  if (divisor == 0) {
    divisor = 1;
    for (const Axis& axis : pooling.axes) divisor *= static_cast<double>(axis.kernel);
  }
  return std::exp2(std::ceil(std::log2(2 * divisor)));
}

DType dtype_for_integers(const Pooling& pooling) {
  // With a finer grid or a longer sum, the errors of f32 could reach the next point of the grid.
  constexpr double finest_grid = 256;
  Pooling mean = pooling;
  mean.divisor_override = 0;
  const bool fits = std::max(grid_of_means(pooling), grid_of_means(mean)) <= finest_grid;
  return fits || pooling.has_winners() ? DType::f32 : DType::f64;
}

}  // namespace tarn
