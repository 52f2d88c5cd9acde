// A gradient is right or it is an error, however a module is written.

#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

using Values = std::vector<float>;

/// It reads its input's memory, so no gradient can be worked out for it.
class Opaque : public Module {
 public:
  std::string type() const override { return "Opaque"; }
  std::optional<Shape> output_shape(const Shape& input) const override { return input; }

 private:
  Tensor compute(const Tensor& x) const override {
    return Tensor::from(x.shape(), x.to_vector()) * (is_training() ? 10 : 1);
  }
};

class StraightThrough final : public Opaque {
  Tensor compute_and_save(const Tensor& x, Saved& /*saved*/) const override { return forward(x); }
  void compute_gradient(const Saved& /*saved*/, const Tensor& dy, const Tensor& dx,
                        double /*factor*/) const override {
    dx.copy_from(dy);
  }
};

std::array<ValueAndGrad, 2> eager_and_compiled(WholeModel model, const Loss& loss = total) {
  return {ValueAndGrad(model, loss), compile(ValueAndGrad(model, loss))};
}

AnyModule with_weights(std::string_view json) {
  AnyModule model = ModelFile::from_json(json).model;
  initialize_weights(*model, 0);
  return model;
}

constexpr std::string_view two_shifts = R"({"type": "Graph", "layers": [
  {"name": "a", "type": "Parameter", "shape": [2], "mean": 1}, {"name": "b", "type": "Parameter", "shape": [2], "mean": 2},
  {"type": "Add", "from": ["x", "a", "b"]}]})";

}  // namespace

TEST_SUITE("gradients") {
  TEST_CASE("a module without a gradient is an error that names it") {
    Sequential net;
    net.add("first", Opaque());
    for (const ValueAndGrad& function : eager_and_compiled(net))
      expect_mentions(message_of<Error>([&] { function.all({Tensor::zeros({2})}, {}); }),
                      {"Opaque", "gradient"});
  }

  TEST_CASE("a module's own gradient is used, in the right mode, and is never passed over") {
    const Tensor x = Tensor::from({2}, {1, 2});
    const StraightThrough known;
    for (const ValueAndGrad& function : eager_and_compiled(known)) {
      Training training;
      const AllGradients result = function.all({x}, {}, &training);
      CHECK(result.outputs[0].to_vector() == Values{10, 20});
      CHECK(result.inputs[0].to_vector() == Values{1, 1});
    }
    const auto through_unknown = [](const Tensors& in) {
      return StraightThrough().forward(in[0]).sum();
    };
    expect_mentions(message_of([&] { gradients(through_unknown, {x}); }), {"Opaque", "as a child"});
  }

  TEST_CASE("a loss may read the weights, but not a copy of them") {
    const AnyModule model = with_weights(two_shifts);
    const Tensor x = Tensor::zeros({2});
    const Loss decay = [&](const Tensors&, const Tensors&) {
      return pow(weights(*model).at("b"), 2).sum();
    };
    for (const ValueAndGrad& function : eager_and_compiled(*model, decay))
      CHECK(function.all({x}, {}).parameters.at("b").to_vector() == Values{4, 4});
    const Loss stale = [copy = weights(*model).at("b")](const Tensors&, const Tensors&) {
      return copy.sum();
    };
    for (const ValueAndGrad& function : eager_and_compiled(*model, stale))
      expect_mentions(message_of<Unsupported>([&] { function.all({x}, {}); }),
                      {"\"b\"", "no gradient"});
  }

  TEST_CASE("a model that the loss runs is not in training") {
    const AnyModule model = with_weights(two_shifts);
    const Loss through_dropout = [](const Tensors& y, const Tensors&) {
      return dropout(y[0], 1).sum();
    };
    for (const ValueAndGrad& function : eager_and_compiled(*model, through_dropout)) {
      Training training;
      CHECK(function.all({Tensor::zeros({2})}, {}, &training).loss.to_vector() == Values{6});
    }
  }

  TEST_CASE("gradients share no memory") {
    const AnyModule model = with_weights(two_shifts);
    for (const ValueAndGrad& function : eager_and_compiled(
             *model, [](const Tensors& y, const Tensors&) { return exp(y[0]).sum(); })) {
      const AllGradients result = function.all({Tensor::zeros({2})}, {});
      CHECK_FALSE(result.parameters.at("a").may_overlap(result.parameters.at("b")));
    }
  }

  TEST_CASE("overwriting what backward needs is an error") {
    const ReLU layer = ReLUConfig{}.init();
    const Tensor x = Tensor::from({2}, {1, -1});
    Saved saved;
    const Tensor y = layer.forward(x, saved);
    x.copy_from(x * 2);
    CHECK(layer.backward(saved, x).to_vector() == Values{2, 0});
    y.slice(0, 0, 1).copy_from(Tensor::zeros({1}));
    expect_mentions(message_of([&] { layer.backward(saved, x); }), {"overwritten"});
  }
}
