// What the sweeps leave out: views, repeatability, held plans and threads.

#include <omp.h>

#include <cstring>
#include <tarn/nn/containers.hpp>
#include <tarn/nn/pool.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

const nn::MaxPool2dConfig stem{.kernel_size = 3, .strides = 2, .padding = 1};

/// Layers whose windows overlap, so that the order of a sum shows in its bits.
std::vector<nn::AnyModule> overlapping_layers() {
  return {
      stem.init(),
      nn::MaxPool2dConfig{.kernel_size = 7, .strides = 1, .padding = nn::Padding::same()}.init(),
      nn::AvgPool2dConfig{.kernel_size = 5, .strides = 1, .padding = 2, .count_include_pad = false}
          .init(),
      nn::AdaptiveAvgPool2dConfig{.output_size = {7, 5}}.init(),
      nn::GlobalAvgPool2dConfig{}.init(),
      nn::LpPool2dConfig{.kernel_size = 3, .strides = 2}.init()};
}

bool runs(const nn::AnyModule& layer, const Tensor& x) {
  return accepts(Pool{dynamic_cast<const nn::PoolModule&>(*layer).resolve(x.shape()), x.type()});
}

/// y and dx, one after the other.
std::vector<float> train(const nn::Module& layer, const Tensor& x) {
  nn::Saved saved;
  const Tensor y = layer.forward(x, saved);
  std::vector<float> results = y.to_vector();
  const std::vector<float> dx = layer.backward(saved, y).to_vector();
  results.insert(results.end(), dx.begin(), dx.end());
  return results;
}

bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

}  // namespace

TEST_SUITE("pooling") {
  TEST_CASE("sliced, transposed and broadcast views give what their copies give") {
    const Tensor whole = Tensor::random({3, 8, 21, 18}, device());
    for (const Tensor& x : {whole.slice(1, 1, 6).slice(3, 2, 17, 2), whole.permute({1, 0, 3, 2}),
                            whole.to(MemoryFormat::channels_last).slice(1, 0, 5)}) {
      const auto layer = stem.init();
      const Tensor copy = x.to(Device("reference")).to(MemoryFormat::channels_first);
      nn::Saved saved, expected;
      const Tensor y = layer.forward(x, saved);
      CHECK(distance(y, layer.forward(copy, expected)) == 0);
      CHECK(y.memory_format() == x.memory_format());

      const Tensor dy = Tensor::random({y.shape().back()}, device()).broadcast_to(y.shape());
      const Tensor dx =
          x.clone().permute({0, 1, 3, 2}).to(MemoryFormat::channels_first).permute({0, 1, 3, 2});
      layer.backward(saved, dy, dx, 0.5);
      const Tensor wanted = copy.clone();
      layer.backward(expected, dy.to(Device("reference")), wanted, 0.5);
      CHECK(distance(dx, wanted) < 1e-6);
    }
  }

  TEST_CASE("forward and backward give the same bits on every run and at any thread count") {
    const int usual_threads = omp_get_max_threads();
    const int repeats = device().backend().is_host() ? 3 : 100;
    for (const MemoryFormat format : formats) {
      for (const Shape& shape : {Shape{3, 20, 45, 52}, Shape{1, 1, 400, 333}}) {
        const Tensor x = Tensor::random(shape, device()).to(format);
        for (const nn::AnyModule& layer : overlapping_layers()) {
          if (!runs(layer, x)) continue;
          const std::vector<float> first = train(*layer, x);
          for (int run = 0; run < repeats; ++run) {
            if (device().backend().is_host()) omp_set_num_threads(std::array{1, 2, 7}[run]);
            CHECK_MESSAGE(same_bits(train(*layer, x), first), *layer);
          }
          omp_set_num_threads(usual_threads);
        }
      }
    }
  }

  TEST_CASE("a call from inside the user's parallel region works") {
    const auto layer = stem.init();
    const Tensor x = Tensor::random({4, 32, 60, 60}, device());
    const std::vector<float> expected = train(layer, x);
    int right = 0;
#pragma omp parallel for num_threads(3) reduction(+ : right)
    for (int i = 0; i < 6; ++i) right += same_bits(train(layer, x), expected) ? 1 : 0;
    CHECK(right == 6);
  }

  TEST_CASE("a held plan runs into the caller's buffers") {
    for (const MemoryFormat format : formats) {
      const Tensor x = Tensor::random({4, 32, 60, 60}, device()).to(format);
      const Pool op{stem.resolve(x.shape()), x.type(), Winners::saved};
      const Plan forward = device().plan(op);
      const Plan backward = device().plan(PoolBackward{op});
      const Tensor y(op.y(), device());
      const Tensor dx(op.x, device());
      const Tensor saved({{forward.saved_bytes()}, DType::u8}, device());
      const Tensor scratch(
          {{std::max(forward.scratch_bytes(), backward.scratch_bytes())}, DType::u8}, device());
      const auto allocations_of_a_step = [&] {
        const int64_t before = heap_allocations() + device().memory_use().allocations;
        forward.run({x}, {y, saved}, scratch);
        backward.run({y, saved}, {dx}, scratch);
        return heap_allocations() + device().memory_use().allocations - before;
      };
      allocations_of_a_step();
      // oneDNN's own calls allocate.
      if (!forward.kernel().starts_with("onednn")) CHECK(allocations_of_a_step() == 0);
      const std::vector<float> expected = train(stem.init(), x);
      CHECK(same_bits(dx.to_vector(), {expected.end() - x.shape().elements(), expected.end()}));

      expect_mentions(message_of([&] { forward.run({y}, {y, saved}); }),
                      {"input 0", "must be a dense"});
      expect_mentions(message_of([&] { forward.run({x}, {y}); }), {"takes 2"});
    }
  }

  TEST_CASE("half-precision sums do not stall") {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const Tensor x = Tensor::full({{1, 2, 300, 300}, dtype}, 1, device());
      if (runs(nn::GlobalAvgPool2dConfig{}.init(), x))
        CHECK(nn::global_avg_pool2d(x).to_vector() == std::vector<float>{1, 1});
    }
  }

  TEST_CASE("a long sum of equal values does not drift") {
    for (const MemoryFormat format : formats) {
      const Tensor x = Tensor::full({{1, 3, 1'000'003}, DType::f32, format}, 0.1, device());
      CHECK(distance(nn::global_avg_pool1d(x), Tensor::full({{1, 3, 1}}, 0.1)) <
            0.1 * 1000 * 0x1p-23);
    }
  }
}
