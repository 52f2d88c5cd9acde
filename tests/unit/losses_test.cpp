// The expected values are PyTorch's.

#include <cmath>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

doctest::Approx about(double value) { return doctest::Approx(value).epsilon(1e-4); }
double number(const Tensor& x) { return x.to_vector<double>().at(0); }

}  // namespace

TEST_SUITE("losses") {
  TEST_CASE("ignored targets count neither in the mean nor in the smoothing") {
    const Tensor logits = Tensor::from({2, 2}, {0, 1, 5, 0});
    const Tensor labels = Tensor::from<int>({2}, {0, -100});
    CHECK(number(nn::cross_entropy(logits, labels)) == about(1.3133));
    CHECK(number(nn::CrossEntropy{.weight = {2, 1}, .label_smoothing = 0.2}(logits, labels)) ==
          about(1.1976));
    CHECK(number(nn::CrossEntropy{.weight = {2, 1}, .ignore_index = 1}(
              logits, Tensor::from<std::uint8_t>({2, 1}, {0, 1}))) == about(1.3133));
    CHECK(number(nn::cross_entropy(logits, Tensor::from<int>({2}, {-100, -100}))) == 0);
  }

  TEST_CASE("an ignored row of -inf has the gradient 0, and so has a masked class") {
    const Tensor logits = Tensor::from({2, 3}, {0, 0, -INFINITY, -INFINITY, -INFINITY, -INFINITY});
    const auto loss = [](const Tensors& x) {
      return nn::cross_entropy(x[0], Tensor::from<int>({2}, {0, -100}));
    };
    CHECK(number(loss({logits})) == about(0.693147));
    CHECK(distance(gradients(loss, {logits})[0], Tensor::from({2, 3}, {-0.5, 0.5, 0, 0, 0, 0})) <
          1e-6);
  }

  TEST_CASE("probabilities and labels for each pixel agree with plain labels") {
    const Tensor logits = Tensor::random({2, 3, 2, 1}).to(MemoryFormat::channels_last);
    const Tensor labels = Tensor::from<int>({2, 2, 1}, {0, 2, 1, 1});
    const Tensor one_hot = labels.unsqueeze(1) == Tensor::from<int>({3, 1, 1}, {0, 1, 2});
    const nn::CrossEntropy each{{1, 2, 3}, -100, 0.1, nn::Reduce::none};
    const Tensor plain = each(logits.permute({0, 2, 3, 1}).reshape({4, 3}), labels.reshape({4}));
    CHECK(distance(each(logits, labels), plain.reshape({2, 2, 1})) < 1e-6);
    CHECK(distance(each(logits, one_hot.to(DType::f32)), plain.reshape({2, 2, 1})) < 1e-6);
  }

  TEST_CASE("binary cross-entropy is exact for large logits, and has its slope at 0") {
    const Tensor logits = Tensor::from({1, 3}, {0, 200, -200});
    const Tensor targets = Tensor::from({1, 3}, {1, 0, 1});
    const nn::BCEWithLogits loss{.pos_weight = {2, 1, 3}, .reduction = nn::Reduce::sum};
    CHECK(number(loss(logits, targets)) == about(801.3863));
    const Tensor slopes =
        gradients([&](const Tensors& x) { return loss(x[0], targets); }, {logits})[0];
    CHECK(distance(slopes, Tensor::from({1, 3}, {-1, 1, -3})) < 1e-6);
  }

  TEST_CASE("regression losses work in f32, and never broadcast") {
    const Tensor y = Tensor::from({2, 1}, {0.5, 300}).to(DType::f16);
    const Tensor zeros = Tensor::zeros({2}, {}, DType::i64);
    CHECK(number(nn::mse_loss(y, zeros)) == 45000.125);
    CHECK(number(nn::l1_loss(y, zeros)) == 150.25);
    CHECK(number(nn::Huber{.delta = 2}(y, zeros)) == 299.0625);
    expect_mentions(message_of([&] { nn::mse_loss(y, Tensor::zeros({2, 2})); }),
                    {"[2, 2]", "[2, 1]"});
  }

  TEST_CASE("bad labels and settings are errors") {
    const Tensor logits = Tensor::zeros({1, 3});
    for (const int label : {3, -1})
      expect_mentions(
          message_of([&] { nn::cross_entropy(logits, Tensor::from<int>({1}, {label})); }),
          {"labels", "from 0 to 2"});
    const Tensor label = Tensor::from<int>({1}, {0});
    expect_mentions(message_of([&] { nn::cross_entropy(logits, Tensor::zeros({1})); }),
                    {"integer labels [1]"});
    expect_mentions(message_of([&] { nn::CrossEntropy{.weight = {1, 2}}(logits, label); }),
                    {"weight has 2 values"});
    expect_mentions(message_of([&] { nn::CrossEntropy{.label_smoothing = 2}(logits, label); }),
                    {"label_smoothing"});
  }
}
