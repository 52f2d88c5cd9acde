#include <cmath>

#include "conformance/src/harness.hpp"

namespace tarn::conformance {
namespace {

Activation random_activation(Dice& dice) {
  if (dice.one_in(2)) return {dice.pick({Activation::none, Activation::relu})};
  return {static_cast<Activation::Kind>(dice.between(Activation::relu6, Activation::sigmoid)),
          dice.pick({0.0, 0.1})};
}

Conv random_conv(DType dtype, Dice& dice) {
  Conv op{.batch = dice.between(1, 3), .groups = dice.pick({1, 1, 1, 2, 16}), .dtype = dtype};
  const auto channels = [&] {
    return op.groups *
           (op.groups == 16 ? dice.between(1, 2) : dice.pick({1, 3, 8, 16, 16, 20, 32, 32}));
  };
  op.in_channels = channels();
  op.out_channels = channels();
  // Half have the geometry of real networks, for which libraries keep their fastest kernels.
  const int64_t usual_kernel = dice.pick({0, 0, 1, 3});
  for (Axis& axis : op.axes) {
    axis = {.kernel = dice.pick({1, 2, 3, 3, 5}),
            .stride = dice.pick({1, 1, 2, 3}),
            .dilation = dice.pick({1, 1, 1, 2}),
            .before = dice.between(0, 3)};
    axis.after = dice.one_in(3) ? dice.between(0, 3) : axis.before;
    if (usual_kernel > 0)
      axis = {.kernel = usual_kernel,
              .stride = dice.pick({1, 1, 2}),
              .before = usual_kernel / 2,
              .after = usual_kernel / 2};
    axis.input = axis.span() + dice.between(0, 12);
    axis = Axis::sliding(axis);
  }
  if (dice.one_in(2)) op.x_layout = op.y_layout = ChannelLayout::last();
  op.free_layouts = dice.one_in(2);
  op.accumulate = dice.one_in(3);
  op.activation = random_activation(dice);
  return op;
}

Op random_layer(Dice& dice) {
  const DType dtype = dice.pick({DType::f32, DType::f32, DType::f32, DType::f16, DType::bf16});
  TensorType x{{dice.between(1, 3), dice.pick({1, 3, 8, 24, 40, 64}), dice.between(1, 9),
                dice.pick({1, 4, 7, 70})},
               dtype};
  const int64_t kind = dice.between(0, 6);
  if (kind == 0) return AxisSoftmax{x, static_cast<int>(dice.between(0, 3))};
  if (dice.one_in(2)) x.format = MemoryFormat::channels_last;
  if (kind == 1) return ChannelNorm{x, 1e-3};
  if (kind == 2) return Elementwise{x, random_activation(dice), dice.one_in(2)};
  if (kind == 3)
    return InnerProduct{dice.between(1, 9), dice.pick({1, 7, 64, 300}), dice.pick({1, 10, 64}),
                        dtype, random_activation(dice)};
  return random_conv(dtype, dice);
}

/// The same operator in f64.
Op in_double(Op op) {
  std::visit(
      [](auto& some) {
        if constexpr (requires { some.dtype; }) some.dtype = DType::f64;
        if constexpr (requires { some.x.dtype; }) some.x.dtype = DType::f64;
      },
      op);
  return op;
}

/// An allowance for each output: fast convolutions spread their rounding over whole tiles.
double allowed_error(const Op& op, DType dtype) {
  double terms = 4;
  if (const auto* conv = std::get_if<Conv>(&op))
    terms += static_cast<double>(conv->weight_shape().elements()) /
             static_cast<double>(conv->out_channels);
  if (const auto* product = std::get_if<InnerProduct>(&op))
    terms += static_cast<double>(product->in_features);
  // A half's sum is rounded once before the bias is added.
  const double relative = dtype == DType::f32 ? 2e-5 : dtype == DType::f16 ? 0x1p-10 : 0x1p-7;
  return relative * std::sqrt(terms);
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

Report check_layer(const Device& device, std::uint64_t seed) {
  Report report;
  Dice dice(seed);
  const std::optional<Plan> plan = plan_or_skip(device, random_layer(dice), dice, report);
  if (!plan) return report;
  const Op& op = plan->op();
  const TensorType y = plan->outputs()[0];
  const Op exact = in_double(op);

  std::vector<Tensor> inputs;
  const Plan unpacked = reference().plan(op);
  for (const TensorType& type : unpacked.inputs()) inputs.push_back(plain_values(type, dice));
  if (std::holds_alternative<ChannelNorm>(op))
    inputs[4] = Tensor::full(inputs[4].type(), 0.75, reference());
  const bool with_nan = dice.one_in(4);
  if (with_nan) {
    const int64_t at = dice.between(0, inputs[0].shape().elements() - 1) * size_of(y.dtype);
    Tensor::borrow(static_cast<std::byte*>(inputs[0].raw_data()) + at, {{1}, y.dtype}, reference())
        .copy_from(Tensor::full({{1}}, std::nan(""), reference()));
  }
  const auto* conv = std::get_if<Conv>(&op);
  const Tensor old = conv != nullptr && conv->accumulate ? plain_values(y, dice) : Tensor();
  const Tensor expected = run_reference(exact, inputs, old)[0];

  if (conv != nullptr || std::holds_alternative<InnerProduct>(op))
    inputs[1] = plan->pack(inputs[1].to(device));
  const Trial trial(device, *plan, inputs, dice, old);
  const double slack = std::holds_alternative<AxisSoftmax>(op) ? 1e-5 : allowed_error(op, y.dtype);
  const Tensor scale =
      std::holds_alternative<AxisSoftmax>(op) ? expected : Tensor::ones_like(expected);
  const Tensor& actual = trial.outputs[0];
  record(report, *plan, seed,
         {trial.damage,
          mismatch("y", actual, conv != nullptr ? with_spread_nan(expected, actual) : expected,
                   scale, slack)});
  return report;
}

}  // namespace

Report sweep_layers(const Device& device, const Sweep& sweep) {
  return run_cases(sweep, [&](std::uint64_t seed) { return check_layer(device, seed); });
}

}  // namespace tarn::conformance
