#include <atomic>
#include <cmath>
#include <tarn/tarn.hpp>
#include <thread>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

bool has_no_networks() {
  const auto answer = device().try_plan(Matmul{});
  return skip_suite_unless(std::holds_alternative<Plan>(answer),
                           device().name() + " runs no linear layers");
}

/// Every layer, container and kind of fusion, with random weights.
struct Network {
  nn::ModelFile file = nn::ModelFile::load("tests/devices/small_network.json");
  nn::Module& model = *file.model;
  Shape shape = file.input_shape.value_or(Shape{});

  Network() { nn::randomize_weights(model, 1); }

  Tensor input(std::uint64_t seed) const {
    return Tensor::random(shape, device(), DType::f32, seed);
  }

  Tensor expected(const Tensor& x) const {
    nn::AnyModule exact = file.model;
    exact->to(DType::f64);
    exact->to(Device("reference"));
    return exact->forward(x.to(Device("reference")).to(DType::f64));
  }
};

}  // namespace

TEST_SUITE("networks") {
  TEST_CASE("random operators agree with the reference") {
    if (has_no_networks()) return;
    expect_ok(conformance::sweep_layers(device(), sweep()));
  }

  TEST_CASE("a network agrees with the reference, layer by layer and compiled") {
    if (has_no_networks()) return;
    for (const auto& [dtype, tolerance] :
         {std::pair(DType::f32, 5e-5), std::pair(DType::f16, 2e-2), std::pair(DType::bf16, 1e-1)}) {
      // Alone, oneDNN pools f32 only.
      if (device().name() == "onednn" && dtype != DType::f32) continue;
      for (const MemoryFormat format : formats) {
        const Network network;
        const nn::Executable compiled =
            nn::compile(network.model, device(), {network.shape, dtype, format});
        nn::AnyModule eager = network.file.model;
        eager->to(dtype);
        eager->to(device());
        // On a GPU the first call records a graph, and the others replay it.
        for (const int seed : {1, 2, 3}) {
          const Tensor x = network.input(seed).to(dtype).to(format);
          const Tensor expected = network.expected(x);
          CHECK(distance(compiled.forward(x), expected) < tolerance);
          CHECK(distance(eager->forward(x), expected) < tolerance);
        }
      }
    }
  }

  TEST_CASE("a NaN in one image spoils that image's result alone") {
    if (has_no_networks()) return;
    const Network network;
    const Tensor x = network.input(1);
    x.slice(0, 1, 2).slice(1, 0, 1).slice(2, 9, 10).copy_from(
        Tensor::full({{1, 1, 1, 30}}, NAN, device()));
    CHECK(distance(nn::compile(network.model, device(), x.type()).forward(x), network.expected(x)) <
          5e-5);
  }

  TEST_CASE("batch norm keeps its statistics in f32, and is folded only where that is accurate") {
    if (has_no_networks()) return;
    struct Case {
      float mean, variance;
      std::vector<float> x, y;
    };
    for (const auto& [mean, variance, values, wanted] :
         {Case{10.03F, 0.01F, {10, 10.5}, {-0.29985F, 4.69765F}},
          Case{70'000, 1e8, {32'768, 49'152}, {-3.7232F, -2.0848F}},
          Case{256, 0, {256, 258}, {0, 632.456F}}, Case{-100, 160'000, {300, -100}, {1, 0}},
          Case{0, 1e14F, {32'768, -16'384}, {3.2768e-3F, -1.6384e-3F}}}) {
      const auto norm = nn::BatchNorm2dConfig{.num_features = 1, .affine = false}.init();
      const NamedTensors statistics{{"running_mean", Tensor::from({1}, {mean})},
                                    {"running_var", Tensor::from({1}, {variance})}};
      for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
        nn::Sequential alone;
        auto loaded = norm;
        loaded.to(dtype);
        nn::set_weights(loaded, statistics);
        alone.add(loaded);
        auto unit =
            nn::Conv2dConfig{.in_channels = 1, .out_channels = 1, .kernel_size = 1, .bias = false}
                .init();
        nn::set_weights(unit, {{"weight", Tensor::from({1, 1, 1, 1}, {1})}});
        nn::Sequential after_convolution;
        after_convolution.add("unit", unit);
        after_convolution.add("norm", loaded);

        const Tensor x = Tensor::from({1, 1, 1, 2}, values, device()).to(dtype);
        for (nn::Sequential* net : {&alone, &after_convolution}) {
          net->to(dtype);
          net->to(device());
          for (const Tensor& y :
               {net->forward(x), nn::compile(*net, device(), x.type()).forward(x)}) {
            for (const int i : {0, 1}) {
              CHECK(std::abs(y.to_vector()[i] - wanted[i]) <=
                    (dtype == DType::f32 ? 1e-4 : 0x1p-7) *
                        std::max(std::abs(wanted[i]), std::min(1.0F, std::abs(wanted[1 - i]))));
            }
          }
        }
      }
    }
  }

  TEST_CASE("eight threads share a model and an executable") {
    if (has_no_networks()) return;
    const Network network;
    network.model.to(device());
    const nn::Executable compiled = nn::compile(network.model, device(), {network.shape});
    std::atomic<int> right = 0;
    std::vector<std::jthread> threads(8);
    for (int i = 0; i < 8; ++i) {
      threads[i] =
          std::jthread([&, x = network.input(i), expected = network.expected(network.input(i))] {
            for (int run = 0; run < 3; ++run) {
              for (const Tensor& y : {network.model.forward(x), compiled.forward(x)})
                right += distance(y, expected) < 5e-5 ? 1 : 0;
            }
          });
    }
    threads.clear();
    CHECK(right == 8 * 3 * 2);
  }
}
