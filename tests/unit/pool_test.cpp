#include <cmath>
#include <numeric>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

double dot(const Tensor& a, const Tensor& b) {
  const std::vector<double> first = a.to_vector<double>();
  return std::inner_product(first.begin(), first.end(), b.to_vector<double>().begin(), 0.0);
}

/// Compares backward with central differences of `dy . forward(x)`, in f64.
void check_gradient(const Module& module, const Shape& shape) {
  const Tensor x = Tensor::random(shape, device(), DType::f64, 1);
  Saved saved;
  const Tensor dy = Tensor::random(module.forward(x, saved).shape(), device(), DType::f64, 2);
  std::vector<double> slopes;
  for (double& value : std::span(x.data<double>(), shape.elements())) {
    constexpr double step = 1e-7;
    const double centre = value;
    value = centre + step;
    const double above = dot(module.forward(x), dy);
    value = centre - step;
    slopes.push_back((above - dot(module.forward(x), dy)) / (2 * step));
    value = centre;
  }
  CHECK_MESSAGE(distance(module.backward(saved, dy), Tensor::from(shape, slopes)) < 1e-6, module);
}

}  // namespace

TEST_SUITE("pooling") {
  TEST_CASE("padding gives these shapes") {
    const auto shape_of = [](const Shape& input, int64_t kernel, const Padding& padding) {
      const Tensor x = Tensor::random(input);
      Shape shape =
          avg_pool2d(x, {.kernel_size = kernel, .strides = 1, .padding = padding}).shape();
      CHECK(MaxPool2dConfig{.kernel_size = kernel, .strides = 1, .padding = padding}
                .init()
                .forward(x)
                .shape() == shape);
      return shape;
    };
    CHECK(shape_of({1, 2, 5, 5}, 2, Padding::same()) == Shape{1, 2, 5, 5});
    CHECK(shape_of({1, 2, 4, 5}, 3, Padding::explicitly({1, 2, 3, 4})) == Shape{1, 2, 6, 9});
    CHECK(shape_of({1, 2, 4, 5}, 3, Padding::explicitly({2, 2, 2, 2})) == Shape{1, 2, 6, 7});
  }

  TEST_CASE("Same follows the input's size at each call") {
    const auto pool =
        MaxPool1dConfig{.kernel_size = 3, .strides = 2, .padding = Padding::same()}.init();
    CHECK(pool.forward(Tensor::from({4}, {1, 2, 3, 4})).to_vector() == std::vector<float>{3, 4});
    CHECK(pool.forward(Tensor::from({5}, {1, 2, 3, 4, 5})).to_vector() ==
          std::vector<float>{2, 4, 5});
  }

  TEST_CASE("gradients agree with finite differences") {
    const Padding uneven = Padding::explicitly({2, 0, 1, 3});
    check_gradient(AvgPool2dConfig{{3, 2}, {2, 1}, uneven, false, true, {1, 2}}.init(),
                   {1, 2, 6, 5});
    check_gradient(
        AvgPool1dConfig{.kernel_size = 4, .strides = 3, .padding = 2, .ceil_mode = true}.init(),
        {2, 9});
    check_gradient(
        MaxPool2dConfig{.kernel_size = 3, .strides = 2, .padding = Padding::same(), .dilation = 2}
            .init(),
        {1, 2, 6, 7});
    check_gradient(MaxPool3dConfig{.kernel_size = 2, .strides = 1}.init(), {3, 3, 4});
    check_gradient(
        LpPool2dConfig{.kernel_size = 2, .strides = 1, .p = 2.5, .padding = uneven}.init(),
        {1, 1, 4, 4});
    check_gradient(AdaptiveAvgPool3dConfig{.output_size = {2, 5, 3}}.init(), {3, 3, 7});
    check_gradient(AdaptiveMaxPool1dConfig{.output_size = 4}.init(), {2, 11});
    check_gradient(GlobalMaxPool2dConfig{}.init(), {2, 3, 3});
  }

  TEST_CASE("gradients pass through containers") {
    const auto blur = AvgPool2dConfig{.kernel_size = 3, .strides = 1, .padding = 1}.init();
    const auto peak =
        MaxPool2dConfig{.kernel_size = 2, .strides = 1, .padding = Padding::same()}.init();
    Residual residual;
    residual.add(peak);
    residual.set_activation("after", blur);
    Concat concat;
    concat.add(blur);
    concat.add(Sequential());
    concat.add(residual);
    Sequential net;
    net.add(concat);
    net.add(LpPool2dConfig{.kernel_size = 2}.init());
    check_gradient(net, {1, 2, 4, 6});
    check_gradient(Sequential(), {});

    Saved saved;
    const Tensor x = Tensor::random({1, 2, 4, 6});
    const Tensor dy = net.forward(x, saved);
    const Tensor dx = net.backward(saved, dy);
    const Tensor twice = dx.clone();
    net.backward(saved, dy, twice, 1);
    CHECK(distance(twice, add(dx, dx)) < 1e-5);

    Sequential blur_twice;
    for (int i = 0; i < 2; ++i) blur_twice.add(blur);
    Residual skip;
    skip.add(blur_twice);
    const Tensor in_place = skip.forward(x, saved);
    const Tensor expected = skip.backward(saved, in_place);
    skip.backward(saved, in_place, in_place);
    CHECK(distance(in_place, expected) == 0);
  }

  TEST_CASE("misuse of backward is an error that names the layer") {
    Sequential net;
    net.add("pool", MaxPool2dConfig{.kernel_size = 2}.init());
    Saved saved;
    const Tensor x = Tensor::random({1, 1, 4, 4});
    expect_mentions(message_of([&] { net.backward(saved, x); }), {"forward(x, saved)"});
    const Tensor y = net.forward(x, saved);
    expect_mentions(message_of([&] { net.backward(saved, x); }), {"[1, 1, 4, 4]", "[1, 1, 2, 2]"});
    expect_mentions(message_of([&] { net.backward(saved, y, y); }), {"Sequential", "dx has shape"});
    net.child("pool").forward(x, saved);
    expect_mentions(message_of([&] { net.child("pool").backward(saved, y.to(DType::f64)); }),
                    {"MaxPool2d", "f64"});
  }

  TEST_CASE("an average saves nothing, and has no indices") {
    Saved saved;
    const auto pool = AvgPool2dConfig{.kernel_size = 2}.init();
    pool.forward(Tensor::random({1, 1, 4, 4}), saved);
    CHECK(saved.bytes() == 0);
    expect_mentions(message_of([&] { pool.forward_with_indices(Tensor::random({4, 4})); }),
                    {"only max and min pooling"});
  }

  TEST_CASE("data never moves between devices by itself") {
    const Tensor x = Tensor::random({4}, Device("reference"));
    expect_mentions(message_of([&] { add(x, x.to(Device("cpu"))); }), {"is on cpu", "to(device)"});
    expect_mentions(message_of([] { Device("gpu"); }), {"unknown backend", "cuda"});
    expect_mentions(message_of([] { join_cpu("reference"); }), {"already in use"});
  }
}
