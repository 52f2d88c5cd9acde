#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/ops/convolution.hpp"
#include "core/src/ops/rules.hpp"
#include "nn/src/functions/channel_norm.hpp"
#include "nn/src/modules/batch_share.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

Tensor affine(const Tensor& y, const Tensor& weight, const Tensor& bias) {
  const Tensor scaled = weight.defined() ? y * weight.to(y.dtype()) : y;
  return bias.defined() ? scaled + bias.to(y.dtype()) : scaled;
}

/// How a norm takes its statistics. A composite gets it as settings.
struct Norm {
  double eps;
  /// False for RMS norm, which leaves the mean in.
  bool centres;
  /// Whether the statistics are those of all ranks.
  bool is_shared;
  std::vector<int> axes;

  explicit Norm(const Settings& settings)
      : eps(settings[0]),
        centres(settings[1] != 0),
        is_shared(settings[2] != 0),
        axes(settings.begin() + 3, settings.end()) {}

  Tensor mean_of(const Tensor& values) const { return values.mean(axes, keep_axes); }

  /// Whether a weight or a bias is the same for all the values that share their statistics.
  bool is_per_row(const Tensor& parameter, const Shape& shape) const {
    if (!parameter.defined()) return true;
    const int added = shape.rank() - parameter.shape().rank();
    return added >= 0 && std::ranges::all_of(axes, [&](int axis) {
             const int own = shape.resolve_axis(axis) - added;
             return own < 0 || parameter.shape()[own] == 1;
           });
  }

  /// A row that spans the batch fits no cache, so each pass over it counts.
  bool spans_batch(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    return centres && x.shape().elements() > 0 && std::ranges::count(axes, 0) > 0 &&
           is_per_row(weight, x.shape()) && is_per_row(bias, x.shape());
  }

  /// A value of each row that is near its mean, whatever one outlier may be: the median of three.
  Tensor typical(const Tensor& x) const {
    Tensors samples(3, x);
    for (int i = 0; i < 3; ++i) {
      for (const int axis : axes) {
        const int64_t at = x.shape()[x.shape().resolve_axis(axis)] * (2 * i + 1) / 6;
        samples[i] = samples[i].slice(axis, at, at + 1);
      }
    }
    const Tensor& a = samples[0];
    const Tensor& b = samples[1];
    return maximum(minimum(a, b), minimum(maximum(a, b), samples[2])).to(at_least_f32(x.dtype()));
  }
};

/// From x, the weight and the bias, it gives y, the mean and the variance.
Tensors normalized(const Tensors& inputs, const Settings& settings) {
  const Norm norm(settings);
  const Tensor x = inputs[0].to(at_least_f32(inputs[0].dtype()));
  const Tensor mean = norm.centres ? norm.mean_of(x) : Tensor();
  const Tensor centred = norm.centres ? x - mean : x;
  const Tensor variance = norm.mean_of(centred * centred);
  return {affine(centred * rsqrt(variance + norm.eps), inputs[1], inputs[2]).to(inputs[0].dtype()),
          mean, variance};
}

bool shares_statistics(const Tensor& x) {
  const BatchShare* share = BatchShare::current();
  return share != nullptr && share->facts.syncs_batch_norm && is_traced(x);
}

struct Moments {
  Tensor mean;
  Tensor variance;
  /// Of the values behind each mean. It is undefined for a rank's own.
  Tensor count{};
};

/// Those of all ranks. Each fills its own row of a table, so that one sum gives them all every row,
/// and no squares of means have to cancel.
Moments pooled(const Moments& own, int64_t count) {
  const BatchShare& share = *BatchShare::current();
  Shape shape(own.mean.shape().size(), 1);
  shape[0] = share.facts.ranks.count();
  std::vector<double> marks(shape[0]);
  marks[share.facts.ranks.rank()] = 1;
  const Tensor row = Tensor::from(shape, marks).to(own.mean.dtype());
  const Tensors table = share.sum({own.mean * row, own.variance * row, row * count});
  const Tensor total = table[2].sum(0, keep_axes);
  const Tensor weights = table[2] / total;
  const Tensor mean = (table[0] * weights).sum(0, keep_axes);
  const Tensor apart = table[0] - mean;
  return {mean, ((table[1] + apart * apart) * weights).sum(0, keep_axes), total};
}

/// Likewise, with both statistics from one pass, and then the factor on x and any shared count. The
/// mean of the squares less the square of the mean would cancel, unless the values are first moved
/// near 0.
Tensors normalized_over_batch(const Tensors& inputs, const Settings& settings) {
  const Norm norm(settings);
  const Tensor origin = norm.typical(inputs[0]);
  const Tensor x = inputs[0].to(origin.dtype());
  const Tensor moved = x - origin;
  const Tensor offset = norm.mean_of(moved);
  const Tensor spread = relu(norm.mean_of(moved * moved) - offset * offset);
  const Moments own{offset + origin, spread};
  const auto [mean, variance, count] =
      norm.is_shared ? pooled(own, x.shape().elements() / offset.shape().elements()) : own;
  const Tensor gain = affine(rsqrt(variance + norm.eps), inputs[1], {});
  return {affine(x - mean, gain, inputs[2]).to(inputs[0].dtype()), mean, variance, gain, count};
}

/// From dy, x, the weight, the bias, and the rest of what the forward pass gave, these two give the
/// gradients of the three inputs.
Tensors norm_gradient(const Tensors& inputs, const Settings& settings) {
  const Norm norm(settings);
  const Tensor& weight = inputs[2];
  const Tensor& bias = inputs[3];
  const DType wide = at_least_f32(inputs[1].dtype());
  const Tensor dy = inputs[0].to(wide);
  const Tensor scale = rsqrt(inputs[5] + norm.eps);
  const Tensor unit = (norm.centres ? inputs[1].to(wide) - inputs[4] : inputs[1].to(wide)) * scale;
  const Tensor slope = affine(dy, weight, {});
  Tensor dx = slope - unit * norm.mean_of(slope * unit);
  if (norm.centres) dx = dx - norm.mean_of(slope);
  dx = (dx * scale).to(inputs[1].dtype());
  // After the sums along rows, so that these join their kernel as sums across.
  return {dx, weight.defined() ? sum_to(dy * unit, weight.shape()) : Tensor(),
          bias.defined() ? sum_to(dy, bias.shape()) : Tensor()};
}

Tensors gradient_over_batch(const Tensors& inputs, const Settings& settings) {
  const Norm norm(settings);
  const Tensor& gain = inputs[6];
  const Tensor dy = inputs[0].to(gain.dtype());
  const Tensor centred = inputs[1].to(gain.dtype()) - inputs[4];
  const Tensor total = dy.sum(norm.axes, keep_axes);
  const Tensor moment = (dy * centred).sum(norm.axes, keep_axes);
  const Tensor scale = rsqrt(inputs[5] + norm.eps);
  const Tensor of_weight = moment * scale;
  // The parameters' gradients stay this rank's own, since they are added up with all the others.
  Tensors sums{of_weight, total};
  Operand share =
      -static_cast<double>(gain.shape().elements()) / static_cast<double>(dy.shape().elements());
  if (norm.is_shared) {
    sums = BatchShare::current()->sum(sums);
    share = -1 / inputs[7];
  }
  const Tensor slope = sums[0] * scale * gain * share;
  const Tensor shift = sums[1] * gain * share;
  return {(dy * gain + (centred * slope + shift)).to(inputs[1].dtype()),
          inputs[2].defined() ? sum_to(of_weight, inputs[2].shape()) : Tensor(),
          inputs[3].defined() ? sum_to(total, inputs[3].shape()) : Tensor()};
}

/// It gives y and the moments.
std::pair<Tensor, Moments> norm_of(const Tensors& inputs, const std::vector<int>& axes, double eps,
                                   bool centres, bool is_shared = false) {
  require_floating(inputs[0].type());
  Settings settings{eps, centres ? 1.0 : 0.0, is_shared ? 1.0 : 0.0};
  settings.insert(settings.end(), axes.begin(), axes.end());
  const bool over_batch = Norm(settings).spans_batch(inputs[0], inputs[1], inputs[2]);
  Tensors all;
  const auto compute = [&] {
    all = composite(over_batch ? normalized_over_batch : normalized, inputs, settings);
    return Tensors{all[0]};
  };
  const Tensor y = recorded(inputs, compute, [&](const Tensors&) {
    Tensors kept = inputs;
    kept.insert(kept.end(), all.begin() + 1, all.end());
    return Pullback{kept, [settings, over_batch](const Backward& call) {
                      Tensors arguments = call.kept;
                      arguments.insert(arguments.begin(), call.dy[0]);
                      if (!call.needs[2]) arguments[3] = {};
                      return composite(over_batch ? gradient_over_batch : norm_gradient, arguments,
                                       settings);
                    }};
  })[0];
  return {y, Moments{all[1], all[2], over_batch ? all[4] : Tensor()}};
}

void require_shape(std::string_view name, const Tensor& parameter, const Shape& shape) {
  if (parameter.defined() && parameter.shape() != shape)
    throw InvalidArgument(fmt::format("the {} is {}, but must be {}", name,
                                      to_string(parameter.shape()), to_string(shape)));
}

Tensor over_last_axes(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias,
                      double eps, bool centres) {
  const int leading = x.shape().rank() - shape.rank();
  if (leading < 0 || Shape(x.shape().begin() + leading, x.shape().end()) != shape)
    throw InvalidArgument(
        fmt::format("the input is {}, but must end in {}", to_string(x.shape()), to_string(shape)));
  require_shape("weight", weight, shape);
  require_shape("bias", bias, shape);
  std::vector<int> axes(shape.size());
  std::iota(axes.begin(), axes.end(), leading);
  return norm_of({x, weight, bias}, axes, eps, centres).first;
}

int64_t channels_of(const Tensor& x) {
  if (x.shape().rank() < 2)
    throw InvalidArgument(
        fmt::format("the input is {}, but must be [N, C, ...]", to_string(x.shape())));
  return x.shape()[1];
}

/// From x, the mean, the variance, the weight and the bias.
Tensors with_stored_statistics(const Tensors& inputs, const Settings& settings) {
  const Tensor x = inputs[0].to(at_least_f32(inputs[0].dtype()));
  const auto channels = [&](int i) {
    return inputs[i].defined() ? per_channel(inputs[i].to(x.dtype()), x.shape().rank()) : Tensor();
  };
  const Tensor scale = affine(rsqrt(channels(2) + settings[0]), channels(3), {});
  return {affine(x - channels(1), scale, channels(4)).to(inputs[0].dtype())};
}

/// The mean of a statistic over the instances of all ranks, if there are several.
Tensor of_all_instances(const Tensor& own) {
  const BatchShare* share = BatchShare::current();
  if (share == nullptr || !is_traced(own)) return own;
  const auto count = static_cast<double>(own.shape()[0]);
  const Tensors sums = share->sum({own.sum(0, keep_axes), Tensor::full({{}, own.dtype()}, count)});
  return sums[0] / sums[1];
}

/// From a running statistic and those of the instances. The settings are the momentum, and a factor
/// on the new value.
Tensors moved_towards(const Tensors& inputs, const Settings& settings) {
  const DType wide = at_least_f32(inputs[0].dtype());
  // In the shape of the new values, so that this joins the kernel that makes them.
  const Tensor fresh = inputs[1].mean(0, keep_axes).to(wide);
  const Tensor old = reshaped(inputs[0], fresh.shape()).to(wide);
  return {(old * (1 - settings[0]) + fresh * (settings[0] * settings[1])).to(inputs[0].dtype())};
}

}  // namespace

BatchNormalized normalize_batch(const Tensor& x, const std::vector<int>& axes, const Tensor& weight,
                                const Tensor& bias, double eps) {
  const auto [y, moments] = norm_of({x, weight, bias}, axes, eps, true, shares_statistics(x));
  const Normalized result{y, moments.mean, moments.variance};
  if (moments.count.defined()) return {result, moments.count / (moments.count - 1)};
  double count = 1;
  for (const int axis : axes) count *= static_cast<double>(x.shape()[axis]);
  return {result, count / (count - 1)};
}

bool lacks_variance(const Tensor& x, double count) {
  return count == 1 && (!shares_statistics(x) || BatchShare::current()->facts.is_one_sample);
}

ChannelNormalized normalize_channels(const Tensor& x, const Tensor& running_mean,
                                     const Tensor& running_variance, const Tensor& weight,
                                     const Tensor& bias, const ChannelNormOptions& options) {
  const int rank = x.shape().rank();
  std::vector<int> axes;
  double count = 1;
  for (int axis = options.per_instance ? 2 : 0; axis < rank; ++axis) {
    if (axis != 1) count *= static_cast<double>(x.shape()[axes.emplace_back(axis)]);
  }
  if (options.per_instance ? count == 1 : lacks_variance(x, count))
    throw InvalidArgument(
        fmt::format("the input {} has one value for each channel, which has no variance",
                    to_string(x.shape())));
  const auto channels = [&](const Tensor& values) {
    return values.defined() ? per_channel(values, rank) : values;
  };
  const auto moved = [&](const Tensor& running, Tensor fresh, const Operand& factor) {
    if (!running.defined() || x.shape().elements() == 0) return running;
    if (options.per_instance) fresh = of_all_instances(fresh);
    return composite(moved_towards, {running, factor.kind ? fresh : fresh * factor},
                     {options.momentum, factor.kind ? factor.number.real : 1})[0];
  };
  const Tensor gain = channels(weight);
  const Tensor shift = channels(bias);
  const BatchNormalized own =
      options.per_instance
          ? BatchNormalized{normalize(x, axes, gain, shift, options.eps), count / (count - 1)}
          : normalize_batch(x, axes, gain, shift, options.eps);
  // The running variance is the unbiased one.
  return {own.y, moved(running_mean, own.mean, 1),
          moved(running_variance, own.variance, own.correction)};
}

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                  const Tensor& bias, double eps) {
  require_floating(x.type());
  require(eps >= 0 && mean.defined() && variance.defined(),
          "batch norm needs a mean, a variance, and eps >= 0");
  for (const auto& [name, parameter] :
       {std::pair("mean", &mean), {"variance", &variance}, {"weight", &weight}, {"bias", &bias}})
    require_shape(name, *parameter, {channels_of(x)});
  Tensor y = composite(with_stored_statistics, {x, mean, variance, weight, bias}, {eps})[0];
  if (Trace* trace = Trace::active(); is_traced(x)) {
    const auto id = [&](const Tensor& tensor) {
      return tensor.defined() ? std::optional(trace->value_of(tensor)) : std::nullopt;
    };
    trace->graph.norms.push_back({trace->value_of(x), trace->value_of(y), trace->value_of(mean),
                                  trace->value_of(variance), id(weight), id(bias), eps});
  }
  return y;
}

Normalized normalize(const Tensor& x, const std::vector<int>& axes, const Tensor& weight,
                     const Tensor& bias, double eps) {
  const auto [y, moments] = norm_of({x, weight, bias}, axes, eps, true);
  return {y, moments.mean, moments.variance};
}

Tensor layer_norm(const Tensor& x, const Shape& normalized, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return over_last_axes(x, normalized, weight, bias, eps, true);
}

Tensor rms_norm(const Tensor& x, const Shape& normalized, const Tensor& weight, double eps) {
  return over_last_axes(x, normalized, weight, {}, eps, false);
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const int64_t channels = channels_of(x);
  if (groups < 1 || channels % groups != 0)
    throw InvalidArgument(
        fmt::format("{} groups do not divide the channels of {}", groups, to_string(x.shape())));
  require_shape("weight", weight, {channels});
  require_shape("bias", bias, {channels});
  const Shape grouped{x.shape()[0], groups, channels / groups,
                      Shape(x.shape().begin() + 2, x.shape().end()).elements()};
  const auto by_group = [&](const Tensor& values) {
    return values.defined() ? reshaped(values, {groups, channels / groups, 1}) : values;
  };
  // With the groups innermost, channels-last stays a format that results can follow.
  if (x.memory_format() == MemoryFormat::channels_last) {
    const auto last = [&](const Tensor& values) {
      return values.defined() ? reshaped(values, {groups, channels / groups}) : values;
    };
    const Tensor y =
        normalize(reshaped(x, grouped).permute({0, 3, 1, 2}), {1, 3}, last(weight), last(bias), eps)
            .y;
    return reshaped(y.permute({0, 2, 3, 1}), x.shape());
  }
  return reshaped(normalize(reshaped(x, grouped), {2, 3}, by_group(weight), by_group(bias), eps).y,
                  x.shape());
}

}  // namespace tarn::nn
