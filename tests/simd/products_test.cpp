#include <cmath>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

bool has_products() { return std::holds_alternative<Plan>(device().try_plan(Matmul{2, 2, 2, 2})); }

/// The kernels of the compiled model, which must agree with the reference.
std::string kernels_of(nn::Module& model, const Shape& shape) {
  nn::randomize_weights(model, 1);
  const Tensor x = Tensor::random(shape, device()).to(MemoryFormat::channels_last);
  const nn::Executable compiled = nn::compile(model, device(), x.type());
  const Device exact("reference");
  CHECK(distance(compiled.forward(x), nn::compile(model, exact, x.type()).forward(x.to(exact))) <
        2e-5);
  std::string names;
  for (const nn::Step& step : compiled.steps())
    names += step.kernel.substr(step.kernel.find(':') + 1) + ";";
  return names;
}

nn::Conv2dConfig conv(int64_t in, int64_t out, int64_t kernel, int64_t groups = 1) {
  return {.in_channels = in,
          .out_channels = out,
          .kernel_size = kernel,
          .padding = kernel / 2,
          .groups = groups};
}

/// Each layer reads all the results before it, as in DenseNet.
class Dense : public nn::Module {
 public:
  Dense() {
    for (int i = 0; i < 3; ++i) add_child(std::to_string(i), conv(16 * (i + 1), 16, 1).init());
  }
  std::string type() const override { return "Dense"; }

 private:
  Tensor compute(const Tensor& x) const override {
    Tensors all{x};
    for (const nn::AnyModule& layer : children()) all.push_back(layer->forward(concat(all, 1)));
    return concat(all, 1);
  }
};

}  // namespace

TEST_CASE("the common activations run within a convolution, and others after it") {
  if (!has_products()) return;
  const auto with = [](const auto& activation) {
    nn::Sequential net;
    net.add(conv(20, 20, 3, 20).init());
    net.add(activation.init());
    return kernels_of(net, {2, 20, 9, 17});
  };
  CHECK(with(nn::ReLUConfig{}) == "depthwise;");
  CHECK(with(nn::ReLU6Config{}) == "depthwise;");
  CHECK(with(nn::HardswishConfig{}) == "depthwise;");
  CHECK(with(nn::SiLUConfig{}) == "depthwise;");
  CHECK(with(nn::GELUConfig{}) == "depthwise;");
  CHECK(with(nn::MishConfig{}) == "depthwise and fused;");
}

TEST_CASE("the activations' own loops keep NaN, infinities and extremes") {
  const Tensor x = Tensor::from({9}, {NAN, INFINITY, -INFINITY, 3e38, -3e38, 88, -88, -100, 1e-40});
  for (const auto function : {nn::silu, nn::gelu, nn::hardswish}) {
    const Tensor wanted = function(x.to(Device("reference")));
    CHECK(distance(function(x.to(device())), wanted) < 1e-30);
  }
}

TEST_CASE("Winograd's tiles are used where they pay") {
  if (!has_products()) return;
  auto wide = conv(32, 32, 3).init();
  CHECK(kernels_of(wide, {1, 32, 30, 27}) == "winograd 4;");
  CHECK(kernels_of(wide, {1, 32, 2, 2}) == "direct;");
  auto stem = conv(3, 32, 3).init();
  CHECK(kernels_of(stem, {1, 3, 30, 27}) == "direct;");
}

TEST_CASE("a NaN or an infinity reaches only the cells whose windows hold it") {
  for (const Shape& shape : {Shape{2, 40, 30, 27}, {1, 40, 6, 6}, {1, 40, 3, 13, 16}}) {
    nn::AnyModule layer = conv(40, 72, 3).init();
    if (shape.rank() == 5)
      layer =
          nn::Conv3dConfig{.in_channels = 40, .out_channels = 72, .kernel_size = 3, .padding = 1}
              .init();
    nn::randomize_weights(*layer, 1);
    const Tensor x = Tensor::random(shape, device());
    x.data<float>()[7] = NAN;
    x.data<float>()[x.shape().elements() - 2] = INFINITY;
    const Device exact("reference");
    CHECK(distance(nn::compile(layer, device(), x.type()).forward(x),
                   nn::compile(layer, exact, x.type()).forward(x.to(exact))) < 2e-5);
  }
}

TEST_CASE("a concatenation that grows is built in place") {
  if (!has_products()) return;
  Dense block;
  CHECK(kernels_of(block, {2, 16, 5, 5}) == "copy;direct;direct;direct;");
}
