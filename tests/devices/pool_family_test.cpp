// Bytes, unpooling, and fractional and generalised-mean pooling, beyond their known cases.

#include <cmath>
#include <set>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

constexpr std::array floats{DType::f32, DType::f64, DType::f16, DType::bf16};

/// It must be the same eagerly and compiled, and have the first input's type and layout.
Tensor result(const nn::AnyModule& layer, const Tensors& inputs) {
  Tensor y = layer->forward_all(inputs)[0];
  const Tensor compiled = nn::compile(layer, device()).forward_all(inputs)[0];
  CHECK(distance(compiled, y) <= (size_of(y.dtype()) == 2 ? 1e-2 : 1e-6) *
                                     abs(y.to(DType::f64)).max().to_vector<double>()[0]);
  for (const Tensor& each : {y, compiled}) {
    CHECK(each.dtype() == inputs[0].dtype());
    CHECK(each.is_dense(inputs[0].memory_format()));
  }
  return y;
}

nn::AnyModule on_device(nn::AnyModule layer) {
  layer->to(device());
  return layer;
}

Tensor random_bytes(const Shape& shape, DType dtype) {
  return floor(Tensor::random(shape, device()) * 128 + (dtype == DType::u8 ? 128 : 0)).to(dtype);
}

}  // namespace

TEST_SUITE_BEGIN("pool_family");

TEST_CASE("bytes pool as doubles do, and means with any divisor tie to even") {
  const std::vector<nn::AnyModule> layers{
      nn::MaxPool2dConfig{.kernel_size = 3, .strides = 2, .padding = 1}.init(),
      nn::MinPool2dConfig{.kernel_size = 2, .padding = 3}.init(),
      nn::GlobalMinPool2dConfig{}.init(),
      nn::FractionalMaxPool2dConfig{.kernel_size = 2, .output_ratio = {0.7}}.init(),
      nn::AvgPool2dConfig{
          .kernel_size = {6, 7}, .strides = 1, .padding = 5, .count_include_pad = false}
          .init(),
      nn::AvgPool2dConfig{
          .kernel_size = 14, .strides = 1, .padding = 13, .count_include_pad = false}
          .init(),
      nn::AvgPool2dConfig{.kernel_size = 3, .strides = 1, .divisor_override = 6}.init(),
      nn::AdaptiveAvgPool2dConfig{.output_size = {7, 9}}.init()};
  int64_t ties = 0;
  for (const DType dtype : {DType::u8, DType::i8}) {
    for (const nn::AnyModule& layer : layers) {
      const Tensor x = random_bytes({2, 5, 17, 20}, dtype);
      // The reference divides an exact sum, so its ties are exact.
      const Tensor exact = layer->forward(x.to(Device("reference")).to(DType::f64));
      ties += (exact - floor(exact) == 0.5).sum().to_vector<int64_t>()[0];
      for (const MemoryFormat format : formats)
        CHECK_MESSAGE(distance(result(layer, {x.to(format)}), round(exact).to(dtype)) == 0, *layer);
    }
  }
  CHECK(ties > 1000);
}

TEST_CASE("sums of bytes past 2^24 and 2^32 stay exact") {
  for (const int64_t half : {40'000, 8'500'000}) {
    std::vector<std::uint8_t> values(2 * half, 254);
    std::fill_n(values.begin(), half, 255);
    const auto mean = [&] {
      return nn::global_avg_pool1d(Tensor::from({1, 1, 2 * half}, values, device())).to_vector()[0];
    };
    CHECK(mean() == 254);
    values.back() = 255;
    CHECK(mean() == 255);
  }
}

TEST_CASE("unpooling undoes pooling in every type and layout, with any leading axes") {
  const nn::MaxPool2dConfig pooling{.kernel_size = 2};
  const nn::MaxUnpool2d unpool({.kernel_size = 2});
  const auto check = [&](const Tensor& x) {
    const auto [values, indices] = nn::max_pool2d.with_indices(x, pooling, DType::i32);
    const Tensor y = result(unpool, {values, indices, x});
    CHECK(distance(unpool.forward(values, indices, x.shape()), y) == 0);
    CHECK(distance(where(y == 0, x, y), x) == 0);
    CHECK((y != 0).sum().to_vector<int64_t>()[0] == values.shape().elements());
    CHECK(distance(nn::max_pool2d(y, pooling), values) == 0);
  };
  for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16, DType::u8}) {
    for (const MemoryFormat format : formats)
      check((Tensor::random({2, 3, 7, 6}, device()) * 50 + 60).to(dtype).to(format));
  }
  for (const Shape& shape : {Shape{4, 5}, Shape{3, 4, 5}, Shape{2, 3, 2, 4, 5}})
    check(Tensor::random(shape, device()) + 2);
  const Tensor none = Tensor::zeros({0, 3, 2, 2}, device());
  CHECK(unpool.forward(none, none.to(DType::i64)).shape() == Shape{0, 3, 4, 4});
}

TEST_CASE("unpooling names a wrong index, type, shape or size") {
  const nn::MaxUnpool1d unpool({.kernel_size = 2});
  const nn::Executable compiled = nn::compile(unpool, device());
  const Tensor x = Tensor::from({1, 2}, {1, 2}, device());
  for (const int64_t wrong : {4, -1}) {
    const Tensor indices = Tensor::from<int64_t>({1, 2}, {0, wrong}, device());
    for (const std::string& message : {message_of([&] { unpool.forward(x, indices); }),
                                       message_of([&] { compiled.forward_all({x, indices}); })})
      expect_mentions(message, {"MaxUnpool1d", std::to_string(wrong), "from 0 to 3"});
  }
  const Tensor indices = x.to(DType::i64);
  expect_mentions(message_of([&] { unpool.forward(x, x); }), {"i64 or i32"});
  expect_mentions(message_of([&] { unpool.forward(x, indices.squeeze(0)); }), {"[1, 2]"});
  expect_mentions(message_of([&] { unpool.forward(x, indices, {6}); }), {"from 3 to 5"});
  expect_mentions(message_of([&] { unpool.forward(x); }), {"return_indices"});
}

TEST_CASE("a SegNet gives the reference's values and gradients, at an odd size too") {
  nn::ModelFile file = nn::ModelFile::load("configs/segnet.json");
  nn::randomize_weights(*file.model, 1);
  nn::AnyModule exact = file.model;
  exact->to(Device("reference"));
  const nn::AnyModule model = on_device(file.model);
  const Tensor x = Tensor::random({1, 3, 11, 8}, device());
  const nn::AllGradients expected =
      nn::ValueAndGrad(*exact, total).all({x.to(Device("reference"))}, {});
  CHECK(expected.outputs[0].shape() == Shape{1, 2, 11, 8});
  CHECK(distance(nn::compile(model, device()).forward(x), expected.outputs[0]) < 1e-3);
  const nn::ValueAndGrad eager(*model, total);
  for (const nn::ValueAndGrad& function : {eager, nn::compile(eager)})
    CHECK(distance(function.all({x}, {}).inputs[0], expected.inputs[0]) < 1e-3);
}

TEST_CASE("fractional pooling draws for each plane and step in training, and is otherwise fixed") {
  const nn::FractionalMaxPool2d layer(
      {.kernel_size = 2, .output_size = {9, 7}, .return_indices = true});
  const Tensor plane = Tensor::random({16, 13}, device());
  const Tensor x = plane.broadcast_to({4, 5, 16, 13}).to(MemoryFormat::channels_last);
  const auto different_planes = [](const Tensor& indices) {
    std::set<std::vector<float>> planes;
    for (const Tensor& each : split(indices.reshape({20, -1}), Shape(20, 1), 0))
      planes.insert(each.to_vector());
    return planes.size();
  };
  CHECK(different_planes(layer.forward_all({x})[1]) == 1);

  nn::Training training{.seed = 3};
  const Tensors first = layer.forward_all({x}, training);
  CHECK(different_planes(first[1]) > 10);
  CHECK(first[0].is_dense(MemoryFormat::channels_last));
  CHECK(distance(first[0], take(plane.reshape({-1}), first[1], 0)) == 0);
  CHECK(distance(layer.forward_all({x}, training)[1], first[1]) > 0);

  // The same seed and step give the same windows when compiled, and the gradient goes through them.
  nn::Training again{.seed = 3};
  const nn::AllGradients compiled =
      nn::compile(nn::ValueAndGrad(layer, total)).all({x}, {}, &again);
  CHECK(distance(compiled.outputs[1], first[1]) == 0);
  CHECK(distance((compiled.inputs[0] * x).sum({2, 3}), first[0].sum({2, 3})) < 1e-4);
}

TEST_CASE("fractional pooling takes every type, any leading axes, and shared samples") {
  const nn::FractionalMaxPool2dConfig config{.kernel_size = {2, 3}, .output_ratio = {0.6, 0.5}};
  const Tensor samples = abs(Tensor::random({2, 3, 2}, device()));
  const Tensor x = random_bytes({2, 3, 11, 14}, DType::i8).to(DType::f32);
  const Tensor y = nn::fractional_max_pool2d(x, config, samples);
  for (const DType dtype : floats) {
    for (const MemoryFormat format : formats)
      CHECK(distance(result(config.init(), {x.to(dtype).to(format), samples}), y) == 0);
  }
  const auto first = [](const Tensor& all) { return all.slice(0, 0, 1).squeeze(0); };
  const auto pooled = [&](const Tensor& input, const Tensor& given) {
    return nn::fractional_max_pool2d(input, config, given);
  };
  CHECK(distance(pooled(first(x), samples.slice(0, 0, 1)), first(y)) == 0);
  CHECK(distance(pooled(first(first(x)), first(first(samples))), first(first(y))) == 0);
  CHECK(distance(first(pooled(x.unsqueeze(0), samples)), y) == 0);
  CHECK(distance(first(pooled(x, first(samples))), first(y)) == 0);
  CHECK(pooled(x.slice(0, 0, 0), samples.slice(0, 0, 0)).shape() == Shape{0, 3, 6, 7});
  expect_mentions(message_of([&] { pooled(x, samples.slice(1, 0, 2)); }), {"samples", "[2, 3, 2]"});
}

TEST_CASE("a generalised mean follows its formula in every type and layout") {
  const nn::AnyModule layer = on_device(nn::GeMPool2dConfig{.output_size = {2, 3}}.init());
  for (const DType dtype : floats) {
    const Tensor x = (Tensor::random({2, 3, 6, 7}, device()) * 4).to(dtype);
    const Tensor cubes = pow(maximum(x.to(DType::f64), 1e-6), 3);
    const Tensor expected = pow(nn::adaptive_avg_pool2d(cubes, {.output_size = {2, 3}}), 1.0 / 3);
    for (const MemoryFormat format : formats)
      CHECK(distance(result(layer, {x.to(format)}), expected) <
            (size_of(dtype) == 2 ? 2e-2 : 1e-5));
  }
  CHECK(nn::gem_pool2d(Tensor::zeros({0, 3, 4, 4}, device())).shape() == Shape{0, 3, 1, 1});
  CHECK(nn::gem_pool1d(Tensor::from({2}, {3, 4}, device()), {.p = 2}).to_vector()[0] ==
        doctest::Approx(std::sqrt(12.5)));
  const std::vector<float> odd =
      nn::gem_pool1d(Tensor::from({3, 2}, {1, INFINITY, 1, NAN, 0, -INFINITY}, device()),
                     {.eps = 0})
          .to_vector();
  CHECK((std::isinf(odd[0]) && std::isnan(odd[1]) && odd[2] < 1e-37));
}

TEST_CASE("a generalised mean and its gradients survive extreme exponents and values") {
  for (const auto& [dtype, large] : {std::pair(DType::f16, 0x1p15), {DType::f32, 0x1p100}}) {
    for (const double p : {3.0, 500.0, -500.0}) {
      INFO(to_string(dtype), " and ", p);
      const nn::AnyModule layer = on_device(nn::GeMPool1dConfig{.p = p, .output_size = 2}.init());
      const Tensor x =
          Tensor::from<double>({1, 1, 4}, {large, large / 2, 0x1p-12, 0x1p-13}, device()).to(dtype);
      const auto of_1_and_half = [](double power) {
        const double peak = power > 0 ? 1 : 0.5;
        return peak * std::pow((1 + std::pow(0.5, std::abs(power))) / 2, 1 / power);
      };
      const auto near = [](double value) { return doctest::Approx(value).epsilon(2e-3).scale(0); };
      const nn::ValueAndGrad eager(*layer, total);
      for (const nn::ValueAndGrad& function : {eager, nn::compile(eager)}) {
        const nn::AllGradients all = function.all({x}, {});
        const std::vector<double> y = all.outputs[0].to_vector<double>();
        CHECK(y[0] == near(large * of_1_and_half(p)));
        CHECK(y[1] == near(0x1p-12 * of_1_and_half(p)));
        // The mean is proportional to its cells, so this is the mean again.
        const std::vector<double> parts =
            (all.inputs[0].to(DType::f64) * x).reshape({2, 2}).sum(1).to_vector<double>();
        CHECK(parts[0] == near(y[0]));
        CHECK(parts[1] == near(y[1]));
        CHECK(all.parameters.at("p").to_vector<double>()[0] ==
              near(large * (of_1_and_half(p + 1e-3) - of_1_and_half(p - 1e-3)) / 2e-3));
      }
    }
  }
}

TEST_SUITE_END();
