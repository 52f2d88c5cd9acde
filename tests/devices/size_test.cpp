#include <chrono>
#include <cstdlib>
#include <tarn/nn/pool.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

/// `wanted` of `tensor` along one axis, on the reference.
Tensor part(const Tensor& tensor, int axis, Range wanted) {
  return tensor.slice(axis, wanted.begin, wanted.end).to(Device("reference"));
}

/// Zeros, but for random values at the far end of one axis.
Tensor with_random_end(const TensorType& type, int axis, int64_t count) {
  Tensor x = Tensor::full(type, 0, device());
  const Tensor end = x.slice(axis, type.shape[axis] - count, type.shape[axis]);
  end.copy_from(Tensor::random(end.shape(), device()));
  return x;
}

bool huge_is_off() {
  const bool wanted = std::getenv("TARN_TEST_HUGE") != nullptr &&
                      (device().name() == "cpu" || !device().backend().is_host());
  return skip_suite_unless(wanted,
                           "it runs on cpu and cuda if TARN_TEST_HUGE is set, and needs 16 GiB");
}

}  // namespace

TEST_SUITE("pooling") {
  TEST_CASE("leading and spatial extents far past 65,535") {
    conformance::Report report;
    const nn::MaxPool2dConfig max{.kernel_size = 3, .strides = 2, .padding = 1};
    const nn::AvgPool2dConfig average{.kernel_size = 3, .strides = 1, .padding = 1};
    for (const Shape& shape : {Shape{150'001, 1, 2, 2}, Shape{1, 150'001, 2, 2},
                               Shape{1, 2, 150'001, 2}, Shape{1, 2, 2, 150'001}}) {
      for (const MemoryFormat format : formats) {
        report += conformance::check_pool(
            device(), {max.resolve(shape), {shape, DType::f32, format}, Winners::saved}, shape[1]);
        report += conformance::check_pool(
            device(), {average.resolve(shape), {shape, DType::f32, format}}, shape[2]);
      }
    }
    expect_ok(report);
  }

  TEST_CASE("time follows the cells that a window covers, not its kernel") {
    constexpr int64_t kernel = (int64_t{1} << 40) + 1;
    const Shape shape{2, 3, 6, 7};
    const nn::MaxPool2dConfig max{
        .kernel_size = kernel, .strides = 1, .padding = nn::Padding::same()};
    const nn::AvgPool2dConfig average{.kernel_size = kernel,
                                      .strides = 1,
                                      .padding = nn::Padding::same(),
                                      .count_include_pad = false};
    const auto start = std::chrono::steady_clock::now();
    conformance::Report report =
        conformance::check_pool(device(), {max.resolve(shape), {shape}, Winners::saved}, 1);
    expect_ok(report += conformance::check_pool(device(), {average.resolve(shape), {shape}}, 2));
    CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(60));
  }
}

TEST_SUITE("huge") {
  TEST_CASE("a batch of more than 2^31 elements") {
    if (huge_is_off()) return;
    const std::vector<nn::AnyModule> layers{
        nn::MaxPool2dConfig{.kernel_size = 3, .strides = 2, .padding = 1}.init(),
        nn::AvgPool2dConfig{.kernel_size = 2}.init()};
    for (const MemoryFormat format : formats) {
      const Tensor x = with_random_end({{33'000, 16, 64, 64}, DType::f16, format}, 0, 2);
      const Range end{32'998, 33'000};
      for (const nn::AnyModule& layer : layers) {
        nn::Saved saved, expected;
        const Tensor y = layer->forward(x, saved);
        CHECK(distance(part(y, 0, end), layer->forward(part(x, 0, end), expected)) < 1e-3);
        CHECK(distance(part(layer->backward(saved, y), 0, end),
                       layer->backward(expected, part(y, 0, end))) < 4e-3);
      }
    }
  }

  TEST_CASE("one line of more than 2^31 cells") {
    if (huge_is_off()) return;
    constexpr int64_t length = (int64_t{1} << 31) + 4096;
    const Tensor x = with_random_end({{1, 1, length}, DType::f16}, 2, 1024);
    const Tensor end = part(x, 2, {length - 1024, length});
    const nn::MaxPool1dConfig config{.kernel_size = 16};
    const auto [y, indices] = nn::max_pool1d.with_indices(x, config);
    const auto [expected, near_indices] = nn::max_pool1d.with_indices(end, config);
    const Range last{length / 16 - 64, length / 16};
    CHECK(distance(part(y, 2, last), expected) == 0);
    CHECK(part(indices, 2, last).to_vector<int64_t>().back() ==
          length - 1024 + near_indices.to_vector<int64_t>().back());
    CHECK(nn::global_max_pool1d.with_indices(x).indices.to_vector<int64_t>()[0] ==
          length - 1024 + nn::global_max_pool1d.with_indices(end).indices.to_vector<int64_t>()[0]);
    expect_mentions(message_of([&] { nn::max_pool1d.with_indices(x, config, DType::i32); }),
                    {"too large for i32"});

    const Tensor dx(x.type(), device());
    const Tensor near_dx(end.type(), end.device());
    nn::pool_backward_from_indices(config.resolve(x.shape()), indices, y, dx);
    nn::pool_backward_from_indices(config.resolve(end.shape()), near_indices, expected, near_dx);
    CHECK(distance(part(dx, 2, {length - 1024, length}), near_dx) == 0);
  }
}
