#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "core/src/functions/resize.hpp"
#include "core/src/graph/apply.hpp"
#include "core/src/ops/gather.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

enum Mode : std::uint8_t { nearest, linear, cubic };

Mode mode_of(const Call& call) {
  return static_cast<Mode>(
      call.choice("mode", {"nearest", "linear", "cubic", "nearest", "bilinear", "bicubic"}) % 3);
}

/// One axis of a Resize. Positions are in f32, which decides their ties as in ONNX Runtime.
struct Stretch {
  const Call& call;
  int axis;
  int64_t input;
  int64_t output = input;
  float scale = 1;
  /// The part of the input that is cropped to, from 0 to 1.
  float start = 0;
  float end = 1;

  /// Upsample and the first Resize had no choice of positions or of rounding.
  bool is_old() const { return call.node.op->name == "Upsample" || call.node.opset < 11; }
  bool crops() const { return call.text("coordinate_transformation_mode") == "tf_crop_and_resize"; }

  float position(int64_t cell) const {
    enum Rule : std::uint8_t { asymmetric, half, symmetric, pytorch, for_nearest, corners, crop };
    const auto rule =
        is_old()
            ? std::size_t{asymmetric}
            : call.choice("coordinate_transformation_mode",
                          {"asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                           "tf_half_pixel_for_nn", "align_corners", "tf_crop_and_resize"});
    const auto at = static_cast<float>(cell);
    const auto length = static_cast<float>(input);
    const auto resized = static_cast<float>(output);
    const float centred = (at + 0.5F) / scale - 0.5F;
    switch (rule) {
      case half: return centred;
      case symmetric: return centred + length / 2 * (1 - resized / (scale * length));
      case pytorch: return output > 1 ? centred : 0;
      case for_nearest: return (at + 0.5F) / scale;
      case corners: return output > 1 ? at * (length - 1) / (resized - 1) : 0;
      case crop:
        return output > 1 ? start * (length - 1) + at * (end - start) * (length - 1) / (resized - 1)
                          : (start + end) / 2 * (length - 1);
      default: return at / scale;
    }
  }

  int64_t within(double cell) const {
    return cell > 0 ? static_cast<int64_t>(std::min(cell, static_cast<double>(input - 1))) : 0;
  }

  std::vector<int64_t> nearest_cells() const {
    const std::size_t rounding =
        is_old() ? (scale < 1 ? 1 : 0)
                 : call.choice("nearest_mode",
                               {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"});
    std::vector<int64_t> cells(output);
    for (int64_t cell = 0; cell < output; ++cell) {
      const double at = position(cell);
      cells[cell] = within(std::array{std::floor(at), std::ceil(at), std::ceil(at - 0.5),
                                      std::floor(at + 0.5)}[rounding]);
    }
    return cells;
  }

  std::vector<Tap> taps(Mode mode) const {
    // Against aliasing, the filter widens as the axis shrinks.
    const double narrowing = call.flag("antialias") ? std::min(scale, 1.0F) : 1;
    const auto reach = static_cast<int64_t>(std::ceil((mode == cubic ? 2 : 1) / narrowing));
    const double a = call.real("cubic_coeff_a");
    const bool excludes = call.flag("exclude_outside");
    std::vector<Tap> all(2 * reach, {std::vector<int64_t>(output), std::vector<double>(output)});
    for (int64_t cell = 0; cell < output; ++cell) {
      const double at = position(cell);
      double source = std::floor(at) - static_cast<double>(reach);
      double total = 0;
      for (Tap& tap : all) {
        const double distance = std::abs(++source - at) * narrowing;
        tap.sources[cell] = within(source);
        if (excludes && static_cast<double>(tap.sources[cell]) != source) continue;
        total += tap.weights[cell] =
            mode == cubic ? tarn::cubic(distance, a) : std::max(1 - distance, 0.0);
      }
      for (Tap& tap : all) tap.weights[cell] /= total == 0 ? 1 : total;
    }
    return all;
  }

  /// A mask of the cells that a crop takes from within the input.
  Tensor is_inside(int rank) const {
    std::vector<bool> mask(output);
    for (int64_t cell = 0; cell < output; ++cell)
      mask[cell] = position(cell) >= 0 && position(cell) <= static_cast<float>(input - 1);
    return Tensor::from(joined_shapes({{output}, Shape(rank - axis - 1, 1)}), mask);
  }
};

void fit_sizes(std::vector<Stretch>& axes, const Shape& sizes, const Call& call) {
  const std::size_t policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i].output = sizes[i];
    axes[i].scale =
        axes[i].input == 0 ? 1 : static_cast<float>(sizes[i]) / static_cast<float>(axes[i].input);
  }
  if (policy == 0) return;
  const auto [least, most] = std::ranges::minmax(axes | std::views::transform(&Stretch::scale));
  for (Stretch& each : axes) {
    each.scale = policy == 1 ? least : most;
    each.output = std::llround(each.scale * static_cast<float>(each.input));
  }
}

std::vector<Stretch> stretches_of(const Call& call) {
  const Shape& shape = call.shape(0);
  Shape named(shape.size());
  std::iota(named.begin(), named.end(), 0);
  std::vector<Stretch> axes;
  for (const int64_t axis : call.has("axes") ? call.list("axes") : named)
    axes.push_back({call, shape.resolve_axis(axis), shape[shape.resolve_axis(axis)]});
  if (axes.empty()) return axes;

  const auto numbers = [&](std::size_t i) {
    return call.has(i) ? call.known(i).to_vector() : std::vector<float>();
  };
  std::vector<float> scales = numbers(axes[0].is_old() ? 1 : 2);
  if (const auto* given = std::get_if<std::vector<double>>(&call.attribute("scales")))
    scales.assign(given->begin(), given->end());
  const Shape sizes = call.has(3) ? call.integers(3) : Shape();
  const std::vector<float> region = axes[0].crops() ? numbers(1) : std::vector<float>();
  if (scales.size() + sizes.size() != axes.size() || !(scales.empty() || sizes.empty()) ||
      (!region.empty() && region.size() != 2 * axes.size()))
    throw InvalidArgument("each axis needs either a scale or a size, and two ends of any region");
  if (!sizes.empty()) fit_sizes(axes, sizes, call);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch& own = axes[i];
    if (!region.empty())
      std::tie(own.start, own.end) = std::pair(region[i], region[axes.size() + i]);
    if (scales.empty()) continue;
    own.scale = scales[i];
    const float length = own.scale * static_cast<float>(own.input);
    if (std::isnan(length) || own.scale <= 0 || length >= 0x1p40)
      throw InvalidArgument(fmt::format("{} is no scale", own.scale));
    own.output = static_cast<int64_t>(length);
  }
  return axes;
}

Results resize_axes(const Call& call) {
  const Mode mode = mode_of(call);
  const std::vector<Stretch> axes = stretches_of(call);
  const DType dtype = call.dtype(0);
  const bool rounds = mode != nearest && !is_floating(dtype);
  Tensor y = rounds ? call[0].to(DType::f64) : call[0];
  // The last axis first, which gathers the smallest pieces from the smallest tensor.
  for (const Stretch& own : std::views::reverse(axes)) {
    if (own.output == own.input && own.scale == 1 && own.start == 0 && own.end == 1) continue;
    if (own.output < 0 || (own.input == 0 && own.output > 0))
      throw InvalidArgument(fmt::format("{} cells cannot be resized to {}", own.input, own.output));
    y = own.output == 0   ? y.slice(own.axis, 0, 0)
        : mode == nearest ? pick(y, own.axis, own.nearest_cells())
                          : blend(y, own.axis, own.taps(mode));
  }
  for (const Stretch& own : axes) {
    if (own.crops())
      y = where(call.constant(own.is_inside(y.shape().rank())), y,
                call.real("extrapolation_value"));
  }
  return (rounds ? round(y) : y).to(dtype);
}

/// For each point of a grid, a cell along some axes, its weight, and whether it is in the input.
struct Sample {
  Tensor cell, weight, is_inside;
};

/// From coordinates of -1 to 1.
std::vector<Sample> samples_along(const Call& call, const Tensor& coordinates, int64_t length) {
  enum Outside : std::uint8_t { zeros, border, reflection };
  const std::size_t outside = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns = call.flag("align_corners");
  const Mode mode = mode_of(call);
  const Tensor at =
      aligns ? (coordinates + 1) / 2 * (length - 1) : ((coordinates + 1) * length - 1) / 2;
  const Tensor first = stop_gradient(mode == nearest ? round(at) : floor(at));
  std::vector<Sample> samples;
  for (int tap = mode == cubic ? -1 : 0; tap <= mode; ++tap) {
    const Tensor distance = tap > 0 ? first + tap - at : at - first - tap;
    Tensor cell = (first + tap).to(DType::i64);
    if (outside == reflection) {
      const int64_t period = std::max<int64_t>(2 * (aligns ? length - 1 : length), 1);
      cell = minimum(cell % period, period - (aligns ? 0 : 1) - cell % period);
    }
    const Tensor held = clamp(cell, 0, length - 1);
    samples.push_back({held,
                       mode == nearest        ? Tensor::ones_like(at)
                       : mode == linear       ? 1 - distance
                       : tap == 0 || tap == 1 ? cubic_near(distance, -0.75)
                                              : cubic_far(distance, -0.75),
                       (held == cell) | (outside != zeros)});
  }
  return samples;
}

Results sample_grid(const Call& call) {
  const Shape& shape = call.shape(0);
  const Shape& grid = call.shape(1);
  const Shape plane = part_of(shape, 2, shape.rank());
  if (plane.empty() || grid.rank() != shape.rank() || grid[0] != shape[0] ||
      grid.back() != plane.rank())
    throw InvalidArgument(fmt::format("{} is no grid for {}", to_string(grid), to_string(shape)));
  if (plane.rank() > 3) throw Unsupported("a grid has at most 3 axes");
  const Shape points = part_of(grid, 1, grid.rank() - 1);
  const Tensor coordinates = reshaped(call[1].to(at_least_f32(call.dtype(1))),
                                      {shape[0], 1, points.elements(), plane.rank()});
  std::vector<Sample> corners;
  for (int axis = 0; axis < plane.rank(); ++axis) {
    // A point lists its coordinates from the last axis to the first.
    const Tensor own =
        coordinates.slice(3, plane.rank() - 1 - axis, plane.rank() - axis).squeeze(3);
    const std::vector<Sample> along = samples_along(call, own, plane[axis]);
    for (const Sample& so_far : std::exchange(corners, axis == 0 ? along : std::vector<Sample>())) {
      for (const Sample& next : along)
        corners.push_back({so_far.cell * plane[axis] + next.cell, so_far.weight * next.weight,
                           so_far.is_inside & next.is_inside});
    }
  }
  const Tensor cells = reshaped(call[0], {shape[0], shape[1], plane.elements()});
  Tensor y;
  for (const auto& [cell, weight, is_inside] : corners) {
    const Tensor values =
        gather(cells, 2, cell.broadcast_to({shape[0], shape[1], points.elements()}));
    const Tensor term = where(is_inside, values * weight, 0);
    y = y.defined() ? y + term : term;
  }
  return reshaped(y.to(call.dtype(0)), joined_shapes({{shape[0], shape[1]}, points}));
}

}  // namespace

Operators resampling_operators() {
  const std::vector<Operator::Default> resizing{{"mode", "nearest"},
                                                {"scales"},
                                                {"axes"},
                                                {"antialias", 0},
                                                {"coordinate_transformation_mode", "half_pixel"},
                                                {"cubic_coeff_a", -0.75},
                                                {"exclude_outside", 0},
                                                {"extrapolation_value", 0.0},
                                                {"keep_aspect_ratio_policy", "stretch"},
                                                {"nearest_mode", "round_prefer_floor"}};
  return {{"Resize", "xkkk", resize_axes, resizing},
          {"Upsample", "xk", resize_axes, resizing},
          {"GridSample",
           "xx",
           sample_grid,
           {{"align_corners", 0}, {"mode", "linear"}, {"padding_mode", "zeros"}}}};
}

}  // namespace tarn::nn::onnx
