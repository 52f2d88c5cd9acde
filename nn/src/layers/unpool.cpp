#include "tarn/nn/unpool.hpp"

#include "core/src/graph/apply.hpp"
#include "core/src/ops/gather.hpp"
#include "nn/src/layers/pool_family.hpp"
#include "nn/src/modules/running.hpp"

namespace tarn::nn {
namespace {

/// The length of axis `i` that gives `windows` windows, with no cell left over.
template <int Rank>
int64_t covered_length(const MaxUnpoolConfig<Rank>& config, int i, int64_t windows,
                       int64_t stride) {
  if (config.padding.mode() == Padding::Mode::same ||
      config.padding.mode() == Padding::Mode::same_lower)
    return checked_mul(windows, stride);
  const std::vector<int64_t> amounts = config.padding.amounts(Rank);
  return checked_add(checked_add(checked_mul(windows - 1, stride), config.kernel_size[i]),
                     -checked_add(amounts[i], amounts[Rank + i]));
}

template <int Rank>
Shape unpooled_shape(const MaxUnpoolConfig<Rank>& config, const Shape& input) {
  const int leading = leading_axes(input, Rank);
  const Shape& wanted = config.output_size;
  const int count = wanted.rank();
  if (std::ranges::count(std::array{0, 1, Rank, Rank + 2, input.rank()}, count) == 0) {
    throw InvalidArgument(fmt::format("output_size is {}, but the input {} has {} spatial {}",
                                      to_string(wanted), to_string(input), Rank,
                                      Rank == 1 ? "axis" : "axes"));
  }
  Shape shape = input;
  for (int i = 0; i < Rank; ++i) {
    int64_t& length = shape[leading + i];
    if (length == 0)
      throw InvalidArgument(
          fmt::format("the input {} has an empty spatial axis", to_string(input)));
    const int64_t stride = config.strides.for_kernel(config.kernel_size)[i];
    const int64_t covered = covered_length(config, i, length, stride);
    // Pooling rounds its size down or up, so any of these may have been its input's.
    const int64_t least = std::max<int64_t>(checked_add(covered, 1 - stride), 1);
    const int64_t most = checked_add(covered, stride - 1);
    length = count == 0 ? covered : wanted[count == 1 ? 0 : count - Rank + i];
    if (length < 1 && count == 0)
      throw InvalidArgument(fmt::format("the padding leaves nothing of axis {}", leading + i));
    if (length < least || length > most) {
      throw InvalidArgument(
          fmt::format("output_size is {}, but for the input {}, axis {} must be from {} to {} long",
                      to_string(wanted), to_string(input), leading + i, least, most));
    }
  }
  return shape;
}

/// With its spatial axes as one.
Shape flattened(const Shape& shape, int rank) {
  Shape flat(shape.begin(), shape.end() - rank);
  flat.push_back(Shape(shape.end() - rank, shape.end()).elements());
  return flat;
}

}  // namespace

template <int Rank>
Fields MaxUnpoolConfig<Rank>::fields() {
  return {kernel_size_field(kernel_size.values),
          strides_field(strides, kernel_size),
          padding_field(padding, Rank),
          {.key = "output_size",
           .member = &output_size,
           .about = "The output's spatial size; by default, what the windows cover.",
           .presence = Field::when_set,
           .least = 0}};
}

template <int Rank>
Tensor MaxUnpoolConfig<Rank>::apply(const Tensor& x, const Tensor& indices) const {
  check();
  if (indices.shape() != x.shape()) {
    throw InvalidArgument(fmt::format("the indices are {}, but must have the values' shape {}",
                                      to_string(indices.shape()), to_string(x.shape())));
  }
  const Shape shape = unpooled_shape(*this, x.shape());
  if (indices.dtype() != DType::i64 && indices.dtype() != DType::i32)
    throw InvalidArgument(
        fmt::format("indices are i64 or i32, not {}", to_string(indices.dtype())));
  const Shape lines = flattened(x.shape(), Rank);
  const int64_t cells = flattened(shape, Rank).back();
  require_indices(indices, 0, cells - 1);
  const Tensor y =
      put(reshaped(x, lines), reshaped(indices.to(DType::i64), lines), lines.rank() - 1, cells);
  return reshaped(y, shape).to(pooled_format(x, Rank));
}

template <int Rank>
Tensor MaxUnpool<Rank>::forward(const Tensor& x, const Tensor& indices,
                                const Shape& output_size) const {
  return run_as(*this, [&] { return unpooled(x, indices, output_size); });
}

template <int Rank>
Tensors MaxUnpool<Rank>::compute_all(const Tensors& inputs) const {
  if (inputs.size() < 2 || inputs.size() > 3 || !inputs[0].defined() || !inputs[1].defined()) {
    throw InvalidArgument(
        "it takes the values, their indices, and optionally a tensor of the output's size; max "
        "pooling gives indices if it has return_indices");
  }
  if (inputs.size() == 2 || !inputs[2].defined()) return {unpooled(inputs[0], inputs[1], {})};
  const Shape& like = inputs[2].shape();
  if (like.rank() != inputs[0].shape().rank()) {
    throw InvalidArgument(
        fmt::format("the third input gives the output's size by its shape, so it needs {} axes, "
                    "but it is {}",
                    inputs[0].shape().rank(), to_string(like)));
  }
  return {unpooled(inputs[0], inputs[1], like)};
}

template <int Rank>
Tensor MaxUnpool<Rank>::unpooled(const Tensor& x, const Tensor& indices,
                                 const Shape& output_size) const {
  MaxUnpoolConfig<Rank> config = this->config();
  if (!output_size.empty()) config.output_size = output_size;
  return config.apply(x, indices);
}

template struct MaxUnpoolConfig<1>;
template struct MaxUnpoolConfig<2>;
template struct MaxUnpoolConfig<3>;
template class MaxUnpool<1>;
template class MaxUnpool<2>;
template class MaxUnpool<3>;

}  // namespace tarn::nn
