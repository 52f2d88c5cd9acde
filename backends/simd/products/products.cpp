// Which products this backend takes. The others are better left to oneDNN.

#include "backends/simd/products/products.hpp"

#include "backends/simd/fused/interpreter.hpp"
#include "backends/simd/products/layer.hpp"
#include "core/src/strided.hpp"

namespace tarn::simd {
namespace {

/// Empty unless the channels lie side by side and the cells are evenly spaced.
std::optional<int64_t> cell_pitch(const Shape& shape, const Shape& strides) {
  std::vector<int> order{0};
  for (int axis = 2; axis < shape.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  const auto matrix = viewed(viewed({shape, strides}, Permute{order}).value_or(Strided{}),
                             Reshape{{shape.elements() / shape[1], shape[1]}});
  if (!matrix || (shape[1] > 1 && matrix->strides[1] != 1)) return std::nullopt;
  return matrix->shape[0] > 1 ? matrix->strides[0] : shape[1];
}

/// Runs an activation that has no loop of its own over the whole result.
Prepared followed_by_program(Kernel kernel, const FrozenConvolution& op, const Kernels& kernels) {
  const Fused::Operand y{DType::f32, op.y_strides};
  Prepared activate =
      interpreted(Fused{op.layer.convolution.y().shape, 0, {y}, {y}, {}, op.layer.activation},
                  arithmetic_for(kernels));
  const Kernel* second = std::get_if<Kernel>(&activate);
  if (second == nullptr) return activate;
  kernel.name += " and " + second->name;
  kernel.scratch_bytes = std::max(kernel.scratch_bytes, second->scratch_bytes);
  kernel.run = [first = kernel.run, then = second->run](const Buffers& buffers) {
    first(buffers);
    then({{buffers.out[0]}, buffers.out, buffers.scratch});
  };
  return kernel;
}

Prepared convolution(const FrozenConvolution& frozen, const Products& products,
                     const Kernels& kernels) {
  const Convolution& op = frozen.layer.convolution;
  const bool is_depthwise =
      op.groups > 1 && op.groups == op.in_channels && op.groups == op.out_channels;
  const std::optional<int64_t> y_pitch = cell_pitch(op.y().shape, frozen.y_strides);
  if (op.dtype != DType::f32 || !y_pitch ||
      (op.groups > 1 && (!is_depthwise || frozen.x_strides[1] != 1)))
    return Declined{"it takes f32 in channels-last, without groups or with one for each channel"};
  // Padding is written out and multiplied, so it must not be most of the work.
  if (!is_depthwise && std::ranges::any_of(op.axes, [](const Axis& axis) {
        return axis.before + axis.after > axis.input + 8;
      }))
    return Declined{"its padding is wider than its input"};

  const std::optional<Finish> finish = finish_for(frozen.layer.activation);
  Layer layer{products,
              op,
              frozen.layer.bias,
              frozen.layer.accumulate,
              finish.value_or(Finish{}),
              frozen.x_strides[0],
              frozen.x_strides[1],
              {},
              *y_pitch};
  std::copy(frozen.x_strides.begin() + 2, frozen.x_strides.end(), layer.pitches.end() - op.rank);
  std::optional<Kernel> kernel = is_depthwise ? depthwise_kernel(layer) : winograd_kernel(layer);
  if (!kernel) kernel = direct_kernel(layer);
  return finish ? *kernel : followed_by_program(*kernel, frozen, kernels);
}

Prepared product(const Matmul& op, bool has_bias, const Products& products,
                 const Kernels& kernels) {
  constexpr int64_t most_unpacked = 1 << 18;
  if (op.dtype != DType::f32 || op.a.column != 1)
    return Declined{"it takes f32, with the rows of the left side dense"};
  if (!op.constant_b)
    return op.batch > 1 && op.inner <= most_unpacked / op.columns
               ? Prepared(batched_kernel(op, products, kernels))
               : Declined{"it takes a constant right side, or a batch of small ones"};
  // It is a convolution of one cell along a line of rows.
  const Convolution rows{1, op.inner, op.columns, 1, 1, {Axis{}, Axis{}, Axis::idle(op.rows)}};
  return direct_kernel({products, rows, has_bias, false, {}, 0, 1, {0, 0, op.a.row}, op.columns});
}

}  // namespace

std::optional<Prepared> product_kernel(const Op& op, const Kernels& kernels) {
  const Products* products = products_for(kernels);
  if (products == nullptr) return std::nullopt;
  if (const auto* frozen = std::get_if<FrozenConvolution>(&op))
    return convolution(*frozen, *products, kernels);
  if (const auto* plain = std::get_if<Matmul>(&op))
    return product(*plain, false, *products, kernels);
  if (const auto* layer = std::get_if<MatmulLayer>(&op))
    return product(layer->product, true, *products, kernels);
  return std::nullopt;
}

Prepared program_kernel(const Fused& op, const Kernels& kernels) {
  const Products* products = products_for(kernels);
  const std::vector<Fused::Operand> dense{{DType::f32, {1}}};
  const std::optional<Finish> finish =
      products != nullptr && op.inputs == dense && op.outputs == dense ? finish_for(op.program)
                                                                       : std::nullopt;
  if (!finish || finish->curve == Finish::Curve::none)
    return interpreted(op, arithmetic_for(kernels));
  const int64_t count = op.domain[0];
  const Team team(ceil_div(count, products->lanes), 4 * count, 0);
  return Kernel{"activation", [=, curve = *finish](const Buffers& buffers) {
                  team.run(nullptr, [&](Range vectors, std::byte*) {
                    const int64_t first = vectors.begin * products->lanes;
                    products->activate(curve, static_cast<const float*>(buffers.in[0]) + first,
                                       static_cast<float*>(buffers.out[0]) + first,
                                       std::min(vectors.end * products->lanes, count) - first);
                  });
                }};
}

}  // namespace tarn::simd
