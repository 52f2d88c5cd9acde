// It pools at every position, and then keeps the chosen windows, one axis at a time.

#include "tarn/nn/fractional_pool.hpp"

#include "core/src/graph/apply.hpp"
#include "core/src/ops/fused.hpp"
#include "core/src/ops/gather.hpp"
#include "nn/src/layers/pool_family.hpp"
#include "nn/src/modules/bindings.hpp"
#include "tarn/autodiff.hpp"
#include "tarn/nn/pool.hpp"

namespace tarn::nn {
namespace {

template <int Rank>
void check_sizes(const FractionalMaxPoolConfig<Rank>& config) {
  const auto count = std::ssize(config.output_size) + std::ssize(config.output_ratio);
  if (config.output_size.empty() == config.output_ratio.empty() || (count != 1 && count != Rank)) {
    throw InvalidArgument(fmt::format(
        "give either output_size or output_ratio, with one value or one for each of {} axes",
        Rank));
  }
}

/// Along axis `i`, which has that length.
template <int Rank>
int64_t window_count(const FractionalMaxPoolConfig<Rank>& config, int i, int64_t length) {
  if (!config.output_size.empty()) return config.output_size[i % config.output_size.size()];
  const double ratio = config.output_ratio[i % config.output_ratio.size()];
  return static_cast<int64_t>(static_cast<double>(length) * ratio);
}

/// With the shape `all`, or with 1 along axes that share their samples.
Tensor samples_for(const Tensor& given, const Shape& all, const Device& device) {
  if (!given.defined()) {
    if (!is_training()) return Tensor::full({{all.back()}}, 0.5, device);
    const Tensor key = Bindings::next_key(all.elements());
    return random_like(key.broadcast_to(all), key);
  }
  // PyTorch's have a batch axis even if the input has none.
  Shape shape = given.shape();
  if (shape.rank() == all.rank() + 1 && shape[0] == 1) shape.erase(shape.begin());
  const auto stretches = [](int64_t own, int64_t wanted) { return own == wanted || own == 1; };
  if (!is_floating(given.dtype()) || shape.empty() || shape.rank() > all.rank() ||
      shape.back() != all.back() ||
      !std::equal(shape.rbegin(), shape.rend(), all.rbegin(), stretches)) {
    throw InvalidArgument(fmt::format("the samples are {}, but must be floating-point and {}",
                                      to_string(TensorType{given.shape(), given.dtype()}),
                                      to_string(all)));
  }
  return reshaped(stop_gradient(given), shape);
}

/// From samples `[..., 1]`, where the windows start: `[..., count]`. The settings are that count,
/// and the last start.
Tensors window_starts(const Tensors& inputs, const Settings& settings) {
  const Tensor& samples = inputs[0];
  const double count = settings[0];
  const double last = settings[1];
  Shape shape = samples.shape();
  shape.back() = static_cast<int64_t>(count);
  Shape along_last(shape.size());
  along_last.back() = 1;
  const Tensor position = positions_in(samples.broadcast_to(shape), along_last);
  // PyTorch rounds each step to the samples' type. A backend might keep more, which moves windows.
  const DType dtype = at_least_f32(samples.dtype());
  const auto rounded = [&](const Tensor& exact) { return exact.to(dtype).to(DType::f64); };
  const double exact_step = last / std::max(count - 1, 1.0);
  const double step = dtype == DType::f32 ? static_cast<float>(exact_step) : exact_step;
  const auto cell = [&](const Tensor& steps) { return rounded(steps * step).to(DType::i64); };
  const Tensor sample = samples.to(DType::f64);
  const Tensor start = cell(rounded(position.to(DType::f64) + sample)) - cell(sample);
  const auto end = static_cast<int64_t>(last);
  return {where(position == shape.back() - 1, end, minimum(maximum(start, 0), end))};
}

/// The cells of x at `starts` along an axis. x has `leading` axes before its spatial ones.
Tensor kept_windows(const Tensor& x, const Tensor& starts, int axis, int leading) {
  Shape shape = x.shape();
  shape[axis] = starts.shape().back();
  if (starts.shape().rank() == 1) return taken(x, starts, axis);
  Shape lined_up(starts.shape().begin(), starts.shape().end() - 1);
  for (int i = leading; i < shape.rank(); ++i) lined_up.push_back(i == axis ? shape[i] : 1);
  return gathered(x, reshaped(starts, lined_up).broadcast_to(shape), axis);
}

}  // namespace

template <int Rank>
Fields FractionalMaxPoolConfig<Rank>::fields() {
  return {kernel_size_field(kernel_size.values),
          {.key = "output_size",
           .member = &output_size,
           .about = "The output's spatial size.",
           .presence = Field::when_set,
           .least = 1},
          {.key = "output_ratio",
           .member = &output_ratio,
           .about = "Or else the factor on the input's, which is then rounded down.",
           .presence = Field::when_set,
           .least = 0,
           .most = 1},
          return_indices_field(return_indices)};
}

template <int Rank>
Tensors FractionalMaxPoolConfig<Rank>::apply(const Tensor& x, const Tensor& samples) const {
  check();
  check_sizes(*this);
  const Pooling everywhere =
      MaxPoolConfig<Rank>{.kernel_size = kernel_size, .strides = 1}.resolve(x.shape());
  const int leading = leading_axes(x.shape(), Rank);
  Shape per_plane(x.shape().begin(), x.shape().begin() + leading);
  per_plane.push_back(Rank);
  const Tensor chosen = samples_for(samples, per_plane, x.device());

  const WithIndices all =
      return_indices ? pool_with_indices(x, everywhere) : WithIndices{pool(x, everywhere), {}};
  Tensors results{all.values};
  if (return_indices) results.push_back(all.indices);
  for (int i = 0; i < Rank; ++i) {
    const Axis& axis = everywhere.pooled_axes()[i];
    const int64_t count = window_count(*this, i, axis.input);
    if (count < 1 || count > axis.output) {
      throw InvalidArgument(
          fmt::format("axis {} of the input {} has room for 1 to {} windows of {} cells, not {}",
                      leading + i, to_string(x.shape()), axis.output, axis.kernel, count));
    }
    // In 2-D, PyTorch has the width's sample first.
    const int own = Rank == 2 ? 1 - i : i;
    const Tensor starts =
        composite(window_starts, {chosen.slice(-1, own, own + 1)},
                  {static_cast<double>(count), static_cast<double>(axis.output - 1)})[0];
    for (Tensor& result : results) result = kept_windows(result, starts, leading + i, leading);
  }
  for (Tensor& result : results) result = result.to(pooled_format(x, Rank));
  return results;
}

template <int Rank>
FractionalMaxPool<Rank>::FractionalMaxPool(const FractionalMaxPoolConfig<Rank>& config)
    : Layer<FractionalMaxPoolConfig<Rank>, MultiModule>(config) {
  check_sizes(config);
}

template <int Rank>
std::vector<std::string> FractionalMaxPool<Rank>::output_names() const {
  return pooled_names(this->config().return_indices);
}

template <int Rank>
Tensors FractionalMaxPool<Rank>::compute_all(const Tensors& inputs) const {
  if (inputs.empty() || inputs.size() > 2)
    throw InvalidArgument(
        fmt::format("it takes x and optionally the samples, but got {} inputs", inputs.size()));
  return this->config().apply(inputs[0], inputs.size() > 1 ? inputs[1] : Tensor());
}

template struct FractionalMaxPoolConfig<2>;
template struct FractionalMaxPoolConfig<3>;
template class FractionalMaxPool<2>;
template class FractionalMaxPool<3>;

}  // namespace tarn::nn
