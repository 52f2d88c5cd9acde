#include "backends/onednn/pool_passes.hpp"

namespace tarn::onednn {
namespace {

constexpr int64_t longest_sum = 64;

/// Drops the taps that fall in the padding for every window, however many a config claims.
Axis without_idle_taps(Axis axis) {
  const int64_t idle_first = std::clamp<int64_t>(
      (axis.before - (axis.output - 1) * axis.stride) / axis.dilation, 0, axis.kernel - 1);
  axis.before -= idle_first * axis.dilation;
  axis.kernel =
      std::min(axis.kernel - idle_first, ceil_div(axis.input + axis.before - 1, axis.dilation) + 1);
  if (axis.output == 1) axis.stride = axis.input + axis.before;
  return axis;
}

/// Stages that together sum the windows of `axis`.
std::vector<Axis> stages_of(Axis axis) {
  std::vector<Axis> stages;
  while (axis.kernel > longest_sum && axis.kernel == axis.input && axis.output == 1 &&
         axis.before == 0) {
    const int64_t parts = ceil_div(axis.input, longest_sum);
    stages.push_back(
        {.input = axis.input, .output = parts, .kernel = longest_sum, .stride = longest_sum});
    axis = Axis::bins(parts, 1);
  }
  stages.push_back(axis);
  return stages;
}

}  // namespace

std::vector<PoolPass> passes_for(const Pooling& pooling) {
  PoolPass whole;
  std::ranges::transform(pooling.axes, whole.begin(), without_idle_taps);
  double taps = 1;
  for (const Axis& axis : whole) taps *= static_cast<double>(axis.kernel);
  if (pooling.kind == PoolKind::max || taps <= longest_sum) return {whole};

  std::vector<PoolPass> passes;
  PoolPass current{Axis::idle(whole[0].input), Axis::idle(whole[1].input),
                   Axis::idle(whole[2].input)};
  for (int i = 2; i >= 0; --i) {
    if (whole[i].is_idle() || pooling.axes[i] == Axis{}) continue;
    for (const Axis& stage : stages_of(whole[i])) {
      current[i] = stage;
      passes.push_back(current);
    }
    current[i] = Axis::idle(whole[i].output);
  }
  return passes;
}

std::vector<float> divisor_corrections(const Pooling& pooling,
                                       const std::vector<PoolPass>& passes) {
  if (pooling.kind != PoolKind::average) return {};
  double taps = 1;
  for (const PoolPass& pass : passes) {
    for (const Axis& axis : pass) taps *= static_cast<double>(axis.kernel);
  }
  const auto& [depth, height, width] = pooling.axes;
  std::vector<float> factors;
  for (int64_t d = 0; d < depth.output; ++d) {
    for (int64_t h = 0; h < height.output; ++h) {
      for (int64_t w = 0; w < width.output; ++w) {
        factors.push_back(static_cast<float>(
            taps / pooling.divisor({depth.window(d), height.window(h), width.window(w)})));
      }
    }
  }
  if (std::ranges::all_of(factors, [](float factor) { return factor == 1; })) return {};
  return factors;
}

}  // namespace tarn::onednn
