#include <algorithm>
#include <cmath>

#include "conformance/src/harness.hpp"
#include "tarn/math.hpp"

namespace tarn::conformance {
namespace {

using Pass = Convolution::Pass;

Convolution random_convolution(DType dtype, Dice& dice) {
  Convolution op{.batch = dice.between(1, 3),
                 .groups = dice.pick({1, 1, 1, 2, 16}),
                 .rank = dice.pick({1, 2, 2, 2, 3}),
                 .dtype = dtype};
  const auto channels = [&] {
    return op.groups * (op.groups == 16 || op.rank == 3 ? dice.between(1, 2)
                                                        : dice.pick({1, 3, 8, 16, 16, 20, 32, 32}));
  };
  op.in_channels = channels();
  op.out_channels = channels();
  // Depthwise layers, and those on a picture's few channels, may have kernels of their own.
  if (op.rank < 3 && dice.one_in(3)) {
    op.groups = dice.pick({1, 1, 3, 6, 24, 144});
    op.in_channels = op.groups > 1 ? op.groups : dice.between(1, 4);
    op.out_channels = op.groups > 1 ? op.groups : 16;
    op.format = MemoryFormat::channels_last;
  }
  // Half have the geometry of real networks, for which libraries keep their fastest kernels.
  const int64_t usual_kernel =
      dice.pick<int64_t>({0, 0, 1, 3, op.format == MemoryFormat::channels_last ? 7 : 0});
  for (Axis& axis : op.spatial_axes()) {
    axis = {.kernel = dice.pick({1, 2, 3, 3, 5}),
            .stride = dice.pick({1, 1, 2, 3}),
            .dilation = dice.pick({1, 1, 1, 2})};
    axis.before = dice.between(0, dice.one_in(8) ? 3 : axis.kernel - 1);
    axis.after = dice.one_in(8) ? dice.between(0, 3) : axis.before;
    if (usual_kernel > 0)
      axis = {.kernel = usual_kernel,
              .stride = dice.pick({1, 1, 2}),
              .before = usual_kernel / 2,
              .after = usual_kernel / 2};
    axis.input = axis.span() + dice.between(0, op.rank == 3 ? 4 : 12);
    axis = Axis::sliding(axis);
  }
  if (dice.one_in(2)) op.format = MemoryFormat::channels_last;
  op.free_format = op.leeway.tune = dice.one_in(2);
  return op;
}

ConvolutionLayer random_layer(DType dtype, Dice& dice) {
  ConvolutionLayer op{random_convolution(dtype, dice), !dice.one_in(4), dice.one_in(3)};
  if (dice.one_in(3)) return op;
  op.activation = {{Opcode::load, dtype},
                   {dice.pick({Opcode::relu, Opcode::relu, Opcode::sigmoid}), dtype}};
  if (op.activation[1].code == Opcode::sigmoid)
    op.activation.push_back({Opcode::multiply, dtype, {0, 1}});
  op.activation.push_back({Opcode::store, dtype, {static_cast<int>(op.activation.size()) - 1}});
  return op;
}

Matmul random_matmul(DType dtype, Dice& dice) {
  Matmul op{dice.pick({1, 1, 3}), dice.pick({1, 2, 9, 40}), dice.pick({1, 7, 64, 300}),
            dice.pick({1, 10, 64}), dtype};
  const auto strides = [&](int64_t rows, int64_t columns) {
    const int64_t gap = dice.pick({0, 0, 3});
    const int64_t batch = op.batch == 1 || dice.one_in(3) ? 0 : (rows + gap) * (columns + gap);
    return dice.one_in(2) ? Matmul::Strides{batch, columns + gap, 1}
                          : Matmul::Strides{batch, 1, rows + gap};
  };
  op.a = strides(op.rows, op.inner);
  op.constant_b = op.batch == 1 && dice.one_in(2);
  op.b = op.constant_b ? Matmul::Strides{0, 1, op.inner} : strides(op.inner, op.columns);
  return op;
}

Gather random_gather(DType dtype, Dice& dice) {
  return {{{dice.between(1, 3), dice.pick({1, 3, 40}), dice.pick({1, 7, 70})}, dtype},
          static_cast<int>(dice.between(0, 2)),
          dice.pick({1, 5, 90}),
          dice.one_in(2)};
}

Op random_operator(Dice& dice) {
  const DType dtype = dice.pick({DType::f32, DType::f32, DType::f32, DType::f16, DType::bf16});
  switch (dice.between(0, 11)) {
    case 0:
      if (dice.one_in(3)) return Put{random_gather(dtype, dice)};
      return dice.one_in(2) ? Op(random_gather(dtype, dice))
                            : ScatterAdd{random_gather(DType::f32, dice)};
    case 1: {
      const Matmul op = random_matmul(dtype, dice);
      return op.batch == 1 && dice.one_in(2) ? Op(MatmulLayer{op}) : op;
    }
    case 2:
    case 3: return random_layer(dtype, dice);
    case 4:
    case 5:
    case 6: {
      Convolution op = random_convolution(dtype, dice);
      op.pass = dice.pick({Pass::forward, Pass::data, Pass::weight});
      return op;
    }
    default: return random_fused(dtype, dice);
  }
}

const Convolution* convolution_in(const Op& op) {
  const auto* layer = std::get_if<ConvolutionLayer>(&op);
  return layer != nullptr ? &layer->convolution : std::get_if<Convolution>(&op);
}

/// The primitive that a layer starts with.
Op first_part(const Op& op) {
  if (const auto* layer = std::get_if<MatmulLayer>(&op)) return layer->product;
  const Convolution* convolution = convolution_in(op);
  return convolution != nullptr ? *convolution : op;
}

/// The results in the operator's own type. The reference runs a layer in parts.
Tensors expected_of(const Op& op, const Tensors& inputs, const Tensor& old) {
  if (std::holds_alternative<MatmulLayer>(op))
    return {run_reference(first_part(op), inputs)[0].to(DType::f64) + inputs[2]};
  const auto* layer = std::get_if<ConvolutionLayer>(&op);
  if (layer == nullptr) return run_reference(op, inputs);
  Tensor y = run_reference(layer->convolution, inputs)[0].to(DType::f64);
  Shape channels(layer->convolution.rank + 1, 1);
  channels[0] = -1;
  if (layer->bias) y = y + inputs[2].reshape(channels);
  if (layer->accumulate) y = y + old;
  if (layer->activation.empty()) return {y};
  return {run_reference(layer->activation_of(y.shape().elements()), {y.reshape({-1})})[0].reshape(
      y.shape())};
}

/// An allowance for each output: fast convolutions spread their rounding over whole tiles.
double allowed_error(const Op& op, DType dtype) {
  int64_t terms = 4;
  if (const Convolution* pass = convolution_in(op)) {
    terms += pass->pass == Pass::weight
                 ? pass->y().shape.elements() / pass->out_channels
                 : pass->weight().shape.elements() /
                       (pass->pass == Pass::data ? pass->in_channels : pass->out_channels);
  }
  if (const auto* product = std::get_if<Matmul>(&op)) terms += product->inner;
  const double relative = dtype == DType::f32 ? 2e-5 : dtype == DType::f16 ? 0x1p-10 : 0x1p-7;
  return relative * std::sqrt(terms);
}

/// Indices stray a little past both ends of any axis.
Tensor random_input(const TensorType& type, Dice& dice) {
  if (is_floating(type.dtype)) return plain_values(type, dice);
  const double most = dice.pick({4.0, 80.0});
  return (plain_values({type.shape}, dice) * most / 2 + (most / 2 - 2)).to(type.dtype);
}

/// `expected`, with NaN also wherever `actual` has one in an image that holds NaN anyway. Fast
/// convolutions mix the cells of a tile, or of a whole image.
Tensor with_spread_nan(const Tensor& expected, const Tensor& actual) {
  std::vector<double> wanted = expected.to_vector<double>();
  const std::vector<double> got = actual.to_vector<double>();
  const auto is_nan = [](double value) { return std::isnan(value); };
  const std::size_t per_image = wanted.size() / expected.shape()[0];
  for (std::size_t first = 0; first < wanted.size(); first += per_image) {
    if (std::ranges::none_of(std::span(wanted).subspan(first, per_image), is_nan)) continue;
    for (std::size_t i = first; i < first + per_image; ++i) {
      if (is_nan(got[i])) wanted[i] = got[i];
    }
  }
  return Tensor::from(expected.shape(), wanted, reference());
}

Report check_operator(const Device& device, std::uint64_t seed) {
  Report report;
  Dice dice(seed);
  const std::optional<Plan> plan = plan_or_skip(device, random_operator(dice), dice, report);
  if (!plan) return report;
  const Op& op = plan->op();
  const Convolution* convolution = convolution_in(op);
  const auto* layer = std::get_if<ConvolutionLayer>(&op);
  const TensorType y = plan->outputs()[0];

  Tensors inputs;
  const Plan unpacked = reference().plan(first_part(op));
  for (const TensorType& type : unpacked.inputs()) inputs.push_back(random_input(type, dice));
  if (inputs.size() < plan->inputs().size())
    inputs.push_back(plain_values(plan->inputs()[2], dice));
  if (dice.one_in(4) && (convolution == nullptr || convolution->pass == Pass::forward)) {
    const int64_t at = dice.between(0, inputs[0].shape().elements() - 1) * size_of(y.dtype);
    Tensor::borrow(static_cast<std::byte*>(inputs[0].raw_data()) + at, {{1}, y.dtype}, reference())
        .copy_from(Tensor::full({{1}}, std::nan(""), reference()));
  }
  const Tensor old = layer != nullptr && layer->accumulate ? plain_values(y, dice) : Tensor();
  const Tensors expected = expected_of(op, inputs, old);

  if (inputs.size() > 1 && plan->inputs()[1].dtype == DType::u8)
    inputs[1] = plan->pack(inputs[1].to(device));
  const Trial trial(device, *plan, inputs, dice, old);
  std::string problem;
  for (std::size_t i = 0; i < expected.size() && problem.empty(); ++i) {
    const Tensor& actual = trial.outputs[i];
    problem = mismatch("output " + std::to_string(i), actual,
                       convolution != nullptr ? with_spread_nan(expected[i], actual) : expected[i],
                       maximum(magnitudes(expected[i]), 1), allowed_error(first_part(op), y.dtype));
  }
  record(report, *plan, seed, {trial.damage, problem});
  return report;
}

/// Larger than `random_layer`'s, so that fast algorithms are chosen, and on parts of wider tensors.
FrozenConvolution random_frozen(Dice& dice) {
  FrozenConvolution op{random_layer(DType::f32, dice), {}, {}};
  Convolution& pass = op.layer.convolution;
  if (pass.groups == 1 && pass.rank > 1 && dice.one_in(2)) {
    pass.in_channels = dice.pick({5, 16, 40, 140});
    pass.out_channels = dice.pick({7, 32, 72});
    for (Axis& axis : std::span(pass.axes).last(2))
      axis = Axis::sliding({.input = dice.between(3, pass.rank == 3 ? 9 : 22),
                            .kernel = 3,
                            .before = dice.between(0, 2),
                            .after = dice.between(0, 2)});
  }
  if (Axis& across = pass.axes[2]; pass.rank < 3 && dice.one_in(3)) {
    across.input += dice.between(30, 100);
    across = Axis::sliding(across);
  }
  const auto strides = [&](TensorType whole, MemoryFormat format) {
    whole.format = format;
    whole.shape[1] += dice.pick({0, 0, 5});
    return whole.strides();
  };
  op.x_strides = strides(
      pass.x(), dice.one_in(4) ? MemoryFormat::channels_first : MemoryFormat::channels_last);
  op.y_strides = strides(pass.y(), MemoryFormat::channels_last);
  pass.format = MemoryFormat::channels_last;
  pass.free_format = false;
  return op;
}

Report check_frozen(const Device& device, std::uint64_t seed) {
  Report report;
  Dice dice(seed);
  const FrozenConvolution op = random_frozen(dice);
  // No backend has to take it, so that is no skip.
  if (!std::holds_alternative<Plan>(device.try_plan(op))) return report;
  const std::optional<Plan> plan = plan_or_skip(device, op, dice, report);
  if (!plan) return report;
  const Convolution& pass = op.layer.convolution;
  const auto view = [](const Tensor& flat, const Shape& shape, const Shape& strides) {
    return Tensor::borrow_strided(flat.raw_data(), shape, strides, flat.dtype(), reference());
  };
  Tensors inputs;
  for (const TensorType& type : plan->inputs())
    inputs.push_back(plain_values(inputs.size() == 1 ? pass.weight() : type, dice));
  Tensors dense = inputs;
  dense[0] = view(inputs[0], pass.x().shape, op.x_strides).to(pass.format);
  // What lies between the view's elements must stay as it was.
  const Tensor old = plain_values(plan->outputs()[0], dice);
  const Tensor expected = old.to(DType::f64);
  view(expected, pass.y().shape, op.y_strides)
      .copy_from(expected_of(op.layer, dense, inputs.back())[0]);

  inputs[1] = plan->pack(inputs[1].to(device));
  const Trial trial(device, *plan, inputs, dice, old);
  record(
      report, *plan, seed,
      {trial.damage, mismatch("the output", trial.outputs[0], expected,
                              maximum(magnitudes(expected), 1), allowed_error(pass, DType::f32))});
  return report;
}

}  // namespace

Report sweep_layers(const Device& device, const Sweep& sweep) {
  return run_cases(sweep, [&](std::uint64_t seed) {
    Report report = check_operator(device, seed);
    if (seed % 3 == 0) report += check_frozen(device, seed);
    return report;
  });
}

}  // namespace tarn::conformance
