#include "tarn/nn/gem_pool.hpp"

#include <cfloat>
#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/gather.hpp"
#include "core/src/ops/rules.hpp"
#include "nn/src/layers/pool_family.hpp"
#include "tarn/autodiff.hpp"
#include "tarn/nn/pool.hpp"

namespace tarn::nn {
namespace {

/// A tensor in which each spatial axis has become two: the bins, and the cells of each.
struct Binned {
  Tensor cells;
  /// The axes of the cells.
  std::vector<int> axes{};
  /// For each axis of uneven bins, the cells' shares of their mean, which broadcast against them.
  /// Short bins repeat their last cell, with a share of 0.
  Tensors shares{};
  /// The cells of a bin, along the other axes.
  double even_cells = 1;

  Tensor mean(Tensor terms) const {
    for (const Tensor& share : shares) terms = terms * share.to(terms.dtype());
    return terms.sum(axes, keep_axes) / even_cells;
  }
};

Binned binned(Tensor x, const std::vector<Axis>& all_bins) {
  const int rank = static_cast<int>(all_bins.size());
  const int leading = x.shape().rank() - rank;
  Binned result;
  Shape shape(x.shape().begin(), x.shape().begin() + leading);
  for (int i = 0; i < rank; ++i) {
    const Axis& bins = all_bins[i];
    shape.insert(shape.end(), {bins.output, bins.kernel});
    result.axes.push_back(shape.rank() - 1);
    if (!bins.adaptive) {
      result.even_cells *= static_cast<double>(bins.kernel);
      continue;
    }
    std::vector<int64_t> positions;
    std::vector<double> shares;
    positions.reserve(checked_mul(bins.output, bins.kernel));
    for (int64_t bin = 0; bin < bins.output; ++bin) {
      const Window window = bins.window(bin);
      for (int64_t cell = 0; cell < bins.kernel; ++cell) {
        positions.push_back(window.first + std::min(cell, window.count - 1));
        shares.push_back(cell < window.count ? 1 / static_cast<double>(window.count) : 0);
      }
    }
    x = pick(x, leading + i, positions);
    Shape lined_up{bins.output, bins.kernel};
    lined_up.resize(2 * static_cast<std::size_t>(rank - i), 1);
    result.shares.push_back(Tensor::from(lined_up, shares, x.device()));
  }
  result.cells = reshaped(x, shape);
  return result;
}

/// From x and p. The settings are eps, and then the number of bins along each axis.
Tensors generalised_mean(const Tensors& inputs, const Settings& settings) {
  const Tensor& x = inputs[0];
  const int rank = static_cast<int>(settings.size()) - 1;
  Shape shape = x.shape();
  std::vector<Axis> all_bins;
  for (int i = 0; i < rank; ++i) {
    int64_t& length = shape.end()[i - rank];
    length =
        all_bins.emplace_back(Axis::bins(length, static_cast<int64_t>(settings[1 + i]))).output;
  }
  const DType dtype = at_least_f32(x.dtype());
  const Binned bins = binned(x, all_bins);
  const Tensor p = reshaped(inputs[1], {}).to(dtype);
  // These bounds keep the logarithms finite.
  const double least = std::max(settings[0], dtype == DType::f64 ? DBL_MIN : FLT_MIN);
  const double most = dtype == DType::f64 ? DBL_MAX : FLT_MAX;
  const auto logarithm = [&](const Tensor& value) { return log(clamp(value, least, most)); };
  const Tensor cells = bins.cells.to(dtype);

  // Relative to the cell with the greatest power, each power is at most 1 and one of them is 1, so
  // their mean neither overflows nor vanishes. That cell cancels out, and needs no gradient.
  const Tensor side = where(p < 0, -1, 1).to(dtype);
  const Tensor peak =
      maximum(side * (side * stop_gradient(cells)).max(bins.axes, keep_axes), least);
  const Tensor mean = bins.mean(exp(p * (logarithm(cells) - logarithm(peak))));
  return {reshaped((peak * exp(log(mean) / p)).to(x.dtype()), shape)};
}

void check_exponent(double p) { require(p != 0, "p must not be 0"); }

}  // namespace

template <int Rank>
Fields GeMPoolConfig<Rank>::fields() {
  return {{.key = "p", .member = &p, .about = "The exponent, until it is learned or loaded."},
          {.key = "eps", .member = &eps, .about = "Smaller cells are raised to this.", .least = 0},
          bins_field(output_size.values, Field::optional)};
}

template <int Rank>
Tensor GeMPoolConfig<Rank>::apply(const Tensor& x, const Tensor& exponent) const {
  check();
  check_exponent(p);
  require_floating(x.type());
  if (exponent.defined() && exponent.shape().elements() != 1)
    throw InvalidArgument(
        fmt::format("the exponent is {}, but must be one number", to_string(exponent.shape())));
  const Pooling pooling =
      AdaptivePoolConfig<Rank, PoolKind::average>{output_size}.resolve(x.shape());
  Settings settings{eps};
  for (const Axis& axis : pooling.pooled_axes())
    settings.push_back(static_cast<double>(axis.output));
  const Tensor power =
      exponent.defined() ? exponent : Tensor::full({{1}, at_least_f32(x.dtype())}, p, x.device());
  return composite(generalised_mean, {x, power}, settings)[0].to(pooled_format(x, Rank));
}

template <int Rank>
GeMPool<Rank>::GeMPool(const GeMPoolConfig<Rank>& config) : Layer<GeMPoolConfig<Rank>>(config) {
  check_exponent(config.p);
  this->add_parameter({.name = "p",
                       .value = Tensor::full({{1}}, config.p),
                       .spread = 0.1 * std::abs(config.p),
                       .centre = config.p,
                       .at_least_f32 = true,
                       .initial = Distribution{config.p}});
}

template <int Rank>
Tensor GeMPool<Rank>::compute(const Tensor& x) const {
  return this->config().apply(x, this->parameter("p"));
}

template struct GeMPoolConfig<1>;
template struct GeMPoolConfig<2>;
template struct GeMPoolConfig<3>;
template class GeMPool<1>;
template class GeMPool<2>;
template class GeMPool<3>;

}  // namespace tarn::nn
