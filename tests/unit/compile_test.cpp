#include <algorithm>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

/// A module that a function of its input defines.
class Lambda final : public Module {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> body, std::optional<Shape> shape = {})
      : body_(std::move(body)), shape_(std::move(shape)) {}

  std::string type() const override { return "Lambda"; }
  std::optional<Shape> output_shape(const Shape& /*input*/) const override { return shape_; }

 private:
  Tensor compute(const Tensor& x) const override { return body_(x); }

  std::function<Tensor(const Tensor&)> body_;
  std::optional<Shape> shape_;
};

void expect_agreement(const Module& module, const Shape& shape) {
  for (const MemoryFormat format : formats) {
    const Tensor x = Tensor::random(shape).to(format);
    const Tensor before = x.clone();
    const Tensor y = compile(module, Device(), x.type()).forward(x);
    CHECK(distance(y, module.forward(x)) < 1e-4);
    CHECK(y.is_dense(module.forward(x).memory_format()));
    CHECK(distance(x, before) == 0);
  }
}

}  // namespace

TEST_SUITE("compile") {
  TEST_CASE("ResNet-18 loses its norms, in reused memory, and the model stays as written") {
    AnyModule model = ModelFile::load("configs/resnet18.json").model;
    randomize_weights(*model, 0);
    const Tensor weight = model->child("conv1").parameter("weight").clone();
    const Executable compiled = compile(*model, Device("reference"), {{1, 3, 224, 224}});
    CHECK(std::ranges::count(compiled.steps(), "reference:conv", &Step::kernel) == 20);
    // The reference finishes each convolution and the linear layer in a kernel of its own.
    CHECK(compiled.steps().size() == 2 * (20 + 1) + 2);
    CHECK(compiled.workspace_bytes() < 7'000'000);
    CHECK(distance(model->child("conv1").parameter("weight"), weight) == 0);
    expect_mentions(message_of([&] { compiled.forward(Tensor::zeros({2, 3, 224, 224})); }),
                    {"compiled for f32[1, 3, 224, 224]"});
  }

  TEST_CASE("a value that is read twice is neither fused away nor overwritten") {
    const Tensor filter = Tensor::random({8, 8, 1, 1});
    const auto convolve = [&](const Tensor& x) { return conv2d(x, filter); };
    const auto relu = [](const Tensor& x) { return activate(x, {Activation::relu}); };
    expect_agreement(Lambda([&](const Tensor& x) { return add(convolve(x), x); }), {2, 8, 5, 5});
    expect_agreement(Lambda([&](const Tensor& x) {
                       const Tensor shared = convolve(x);
                       return add(add(convolve(relu(shared)), shared), add(shared, shared));
                     }),
                     {2, 8, 5, 5});
    expect_agreement(Lambda([&](const Tensor& x) {
                       const Tensor kept = relu(x);
                       const Tensor flat = reshape(kept, {2, 8});
                       return add(reshape(add(convolve(x), kept), {2, 8}), flat);
                     }),
                     {2, 8, 1, 1});
  }

  TEST_CASE("models that do nothing, and empty batches, compile") {
    expect_agreement(Sequential(), {2, 3, 4, 4});
    expect_agreement(FlattenConfig{}.init(), {2, 3, 4, 4});
    expect_agreement(*ModelFile::load("configs/thumbnail.json").model, {0, 3, 8, 8});
  }

  TEST_CASE("an executable keeps the layout, and the weights that it was compiled with") {
    expect_agreement(SoftmaxConfig{}.init(), {2, 3, 4, 4});
    auto layer = LinearConfig{.in_features = 2, .out_features = 2}.init();
    randomize_weights(layer, 1);
    const Tensor x = Tensor::random({2});
    const Tensor expected = layer.forward(x);
    const Executable compiled = compile(layer, Device(), x.type());
    for (const auto& [path, tensor] : weights(layer)) tensor.copy_from(Tensor::ones_like(tensor));
    CHECK(distance(compiled.forward(x), expected) < 1e-6);
  }

  TEST_CASE("convolutions whose windows miss the input, or reach past 32 bits") {
    const Tensor filter = Tensor::random({8, 20, 1, 2});
    const Tensor addend = Tensor::random({1, 8, 7, 6});
    const Conv2dOptions options{.padding = Padding::explicitly({3, 1, 1, 1}), .dilation = {1, 2}};
    expect_agreement(
        Lambda([&](const Tensor& x) { return add(conv2d(x, filter, {}, options), addend); }),
        {1, 20, 3, 6});

    const Tensor x = Tensor::random({1, 8, 5, 5});
    const Tensor wide = Tensor::random({8, 8, 3, 3});
    const Tensor y =
        conv2d(x, wide, {}, {.padding = Padding::same(), .dilation = (int64_t{1} << 32) + 1});
    CHECK(distance(y, conv2d(x, wide.slice(2, 1, 2).slice(3, 1, 2))) < 1e-5);
  }

  TEST_CASE("a module that touches its input's memory gives its output shape, and stays one step") {
    const auto first_row = [](const Tensor& x) {
      return Tensor::from(x.shape(), x.to_vector()).slice(2, 0, 1);
    };
    expect_mentions(summarize(Lambda(first_row), {1, 2, 4, 4}).error, {"output_shape"});
    Sequential net;
    net.add(ReLUConfig{}.init());
    net.add(Lambda(first_row, Shape{1, 2, 1, 4}));
    net.add(GlobalMaxPool2dConfig{}.init());
    expect_agreement(net, {1, 2, 4, 4});
  }

  TEST_CASE("such a module's result is not converted behind its back") {
    Sequential net;
    net.add("widen", Lambda([](const Tensor& x) { return x.to(DType::f32); }, Shape{2}));
    const Tensor x = Tensor::zeros({2}, {}, DType::f16);
    expect_mentions(message_of([&] { compile(net, Device(), x.type()).forward(x); }),
                    {"widen (Lambda) returned f32[2]", "must return f16[2]"});
  }

  TEST_CASE("constants take the input's type, also as the first operand") {
    const Tensor ten = Tensor::full({{1, 2}}, 10);
    const Lambda model([&](const Tensor& x) { return concat({ten, add(ten, x)}, 1); });
    for (const DType dtype : {DType::f16, DType::bf16, DType::f64}) {
      const Tensor x = Tensor::from({1, 2}, {1, 2}).to(dtype);
      const Tensor y = compile(model, Device(), x.type()).forward(x);
      CHECK(y.dtype() == dtype);
      CHECK(y.to_vector() == std::vector<float>{10, 10, 11, 12});
    }
  }

  TEST_CASE("a constant has the values that it had when it was used") {
    expect_agreement(Lambda([](const Tensor& x) {
                       std::vector<float> values{1, 2};
                       const Tensor addend = Tensor::borrow(values.data(), {{2}});
                       const Tensor first = add(x, addend);
                       values[0] = 5;
                       return add(first, addend);
                     }),
                     {2});
  }

  TEST_CASE("softmax along an axis that is not there is an error") {
    CHECK_THROWS_AS(softmax(Tensor::zeros({1, 10}), 2), InvalidArgument);
  }

  TEST_CASE("a module may make a layer on the spot") {
    const Lambda head([](const Tensor& x) { return ReLUConfig{}.init().forward(x); });
    expect_agreement(head, {1, 4, 6, 6});
    CHECK(summarize(head, {1, 4, 6, 6}).rows.at(1).type == "ReLU");
  }

  TEST_CASE("a profile gives each layer its kernel and time") {
    const AnyModule model = ModelFile::load("configs/thumbnail.json").model;
    const Tensor x = Tensor::random({1, 3, 64, 64}, Device("reference"));
    Summary summary = summarize(*model, x.shape());
    summary.add_steps(compile(*model, x.device(), x.type()).profile(x));
    CHECK(summary.rows[2].kernel == "reference:pool");
    CHECK(summary.rows[0].microseconds > summary.rows[2].microseconds);
  }
}
