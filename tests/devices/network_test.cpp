#include <omp.h>

#include <atomic>
#include <cmath>
#include <tarn/tarn.hpp>
#include <thread>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

bool has_no_networks() {
  const auto answer = device().try_plan(InnerProduct{1, 1, 1});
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
  TEST_CASE("random layers agree with the reference") {
    if (!has_no_networks()) expect_ok(conformance::sweep_layers(device(), sweep()));
  }

  TEST_CASE("a network agrees with the reference, layer by layer and compiled") {
    if (has_no_networks()) return;
    for (const auto& [dtype, tolerance] :
         {std::pair(DType::f32, 5e-5), std::pair(DType::f16, 2e-2), std::pair(DType::bf16, 1e-1)}) {
      if (!accepts(InnerProduct{1, 1, 1, dtype})) continue;
      for (const MemoryFormat format :
           {MemoryFormat::channels_first, MemoryFormat::channels_last}) {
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

  TEST_CASE("a result is whole when OpenMP grants fewer threads than were asked for") {
    if (has_no_networks()) return;
    const Tensor x = Tensor::random({8, 512}, device());
    const Tensor weight = Tensor::random({1000, 512}, device());
    const Tensor expected = nn::linear(x.to(Device("reference")), weight.to(Device("reference")));
    // The settings end with the thread.
    std::jthread([&] {
      omp_set_num_threads(2 * omp_get_num_procs());
      omp_set_dynamic(1);
      CHECK(distance(nn::linear(x, weight), expected) < 1e-3);
      CHECK(omp_get_dynamic() == 1);
    }).join();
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
