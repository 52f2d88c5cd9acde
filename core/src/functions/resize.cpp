// One axis at a time: each output cell is a weighted sum of one, two or four gathered cells.

#include "core/src/functions/resize.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/gather.hpp"
#include "tarn/arrange.hpp"

namespace tarn {
namespace {

using Mode = ResizeOptions::Mode;

/// `step` is how many input cells an output cell covers. PyTorch's f32 decides the ties.
Tensor nearest(const Tensor& x, int axis, int64_t size, double step, double offset) {
  std::vector<int64_t> sources(size);
  for (int64_t cell = 0; cell < size; ++cell) {
    const auto position =
        static_cast<float>((static_cast<double>(cell) + offset) * static_cast<float>(step));
    sources[cell] = std::min(static_cast<int64_t>(position), x.shape()[axis] - 1);
  }
  return pick(x, axis, sources);
}

Tensor blended(const Tensor& x, int axis, int64_t size, double step, Mode mode,
               bool align_corners) {
  const int64_t length = x.shape()[axis];
  if (align_corners)
    step = size > 1 ? static_cast<double>(length - 1) / static_cast<double>(size - 1) : 0;
  const int reach = mode == Mode::cubic ? 2 : 1;
  std::vector<Tap> taps;
  for (int tap = 1 - reach; tap <= reach; ++tap) {
    std::vector<int64_t> sources(size);
    std::vector<double> weights(size);
    for (int64_t cell = 0; cell < size; ++cell) {
      const double centre = align_corners ? static_cast<double>(cell) * step
                                          : (static_cast<double>(cell) + 0.5) * step - 0.5;
      const double position = mode == Mode::linear ? std::max(centre, 0.0) : centre;
      const double source = std::floor(position) + tap;
      sources[cell] = std::clamp<int64_t>(static_cast<int64_t>(source), 0, length - 1);
      weights[cell] = mode == Mode::cubic ? cubic(std::abs(source - position))
                                          : 1 - std::abs(source - position);
    }
    taps.push_back({std::move(sources), std::move(weights)});
  }
  return blend(x, axis, taps);
}

/// The settings are the mode, whether corners align, and then each axis's size and step.
Tensors resized(const Tensors& inputs, const Settings& settings) {
  const auto mode = static_cast<Mode>(settings[0]);
  Tensor y = inputs[0];
  int axis = y.shape().rank();
  for (auto setting = settings.end() - 2; setting != settings.begin(); setting -= 2) {
    const auto size = static_cast<int64_t>(setting[0]);
    if (size == y.shape()[--axis] && setting[1] == 1) continue;
    y = mode >= Mode::linear ? blended(y, axis, size, setting[1], mode, settings[1] != 0)
                             : nearest(y, axis, size, setting[1], mode == Mode::nearest ? 0 : 0.5);
  }
  return {y.to(inputs[0].dtype())};
}

}  // namespace

Tensor blend(const Tensor& x, int axis, const std::vector<Tap>& taps) {
  Shape along(x.shape().rank() - axis, 1);
  Tensor total;
  for (const auto& [sources, weights] : taps) {
    along[0] = std::ssize(sources);
    const Tensor term = pick(x, axis, sources) *
                        Tensor::from(along, weights).to(at_least_f32(x.dtype())).to(x.device());
    total = total.defined() ? total + term : term;
  }
  return total;
}

Tensor resize(const Tensor& x, const Shape& size, const ResizeOptions& options) {
  const int leading = x.shape().rank() - size.rank();
  if (leading < 0 || size.elements() == 0 ||
      Shape(x.shape().begin() + leading, x.shape().end()).elements() == 0 ||
      (!options.scales.empty() && options.scales.size() != size.size())) {
    throw InvalidArgument(fmt::format("cannot resize the last axes of {} to {}",
                                      to_string(x.shape()), to_string(size)));
  }
  if (options.mode >= Mode::linear ? !is_floating(x.dtype()) : options.align_corners)
    throw InvalidArgument(
        "only the linear and cubic modes align corners, and they need floating-point values");
  Settings settings{static_cast<double>(options.mode), options.align_corners ? 1.0 : 0.0};
  for (int i = 0; i < size.rank(); ++i) {
    const auto length = static_cast<double>(size[i]);
    if (!options.scales.empty() && !(options.scales[i] > 0))
      throw InvalidArgument("a scale must be positive");
    settings.insert(
        settings.end(),
        {length, options.scales.empty() ? static_cast<double>(x.shape()[leading + i]) / length
                                        : 1 / options.scales[i]});
  }
  return composite(resized, {x}, settings)[0];
}

}  // namespace tarn
