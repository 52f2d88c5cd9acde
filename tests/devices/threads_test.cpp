// The caller's own threads and processes.

#include <omp.h>
#include <sys/wait.h>

#include <atomic>
#include <tarn/tarn.hpp>
#include <thread>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

/// Large enough for oneDNN to divide every layer among its threads.
struct ThreadedNetwork {
  explicit ThreadedNetwork(MemoryFormat format, int64_t channels = 24)
      : x(Tensor::random({2, channels, 40, 40}, device()).to(format)) {
    model.add(nn::BatchNorm2dConfig{.num_features = channels}.init());
    model.add(
        nn::Conv2dConfig{.in_channels = channels, .out_channels = 64, .kernel_size = 3}.init());
    model.add(nn::MaxPool2dConfig{.kernel_size = 2}.init());
    model.add(nn::BatchNorm2dConfig{.num_features = 64}.init());
    model.add(nn::Conv2dConfig{.in_channels = 64, .out_channels = 48, .kernel_size = 1}.init());
    model.add(nn::FlattenConfig{.start_dim = 2}.init());
    model.add(nn::LinearConfig{.in_features = 361, .out_features = 100}.init());
    nn::randomize_weights(model, 1);
    model.to(Device("reference"));
    expected = model.forward(x.to(Device("reference")));
    model.to(device());
  }

  nn::Executable compiled() const { return nn::compile(model, device(), x.type()); }
  bool is_right(const nn::Executable& executable) const {
    return distance(model.forward(x), expected) < 1e-4 &&
           distance(executable.forward(x), expected) < 1e-4;
  }

  nn::Sequential model;
  Tensor x;
  Tensor expected;
};

/// A child that hangs is ended by its alarm.
bool holds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(work() ? 0 : 1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace

TEST_SUITE("threads") {
  TEST_CASE("a model is right on any team, wherever it was compiled") {
    for (const MemoryFormat format : formats) {
      for (const int64_t channels : {24, 64}) {
        const ThreadedNetwork network(format, channels);
        const nn::Executable outside = network.compiled();
        std::vector<nn::Executable> inside(3, outside);
        std::atomic<int> right = 0;
#pragma omp parallel for num_threads(2)
        for (nn::Executable& own : inside) {
          own = network.compiled();
          right += network.is_right(outside) && network.is_right(own) ? 1 : 0;
        }
        CHECK(right == 3);
        // The settings end with the thread.
        std::jthread([&] {
          for (const int threads : {1, 2, 5}) {
            omp_set_num_threads(threads);
            omp_set_dynamic(threads == 5 ? 1 : 0);
            CHECK(network.is_right(outside));
            CHECK(network.is_right(inside[0]));
          }
          CHECK(omp_get_dynamic() == 1);
        }).join();
      }
    }
  }

  TEST_CASE("a forked child runs a model that was compiled and run before the fork") {
    const ThreadedNetwork network(MemoryFormat::channels_last);
    const nn::Executable compiled = network.compiled();
    const int threads = omp_get_max_threads();
    for (int round = 0; round < 2; ++round) {
      REQUIRE(network.is_right(compiled));
      CHECK(holds_in_child([&] {
        return network.is_right(compiled) && omp_get_max_threads() == threads &&
               holds_in_child([&] { return network.is_right(network.compiled()); });
      }));
    }
  }

  TEST_CASE("a child finds nothing locked by the threads that it leaves behind") {
    const auto work = [] {
      const auto pool = nn::MaxPool1dConfig{.kernel_size = 2}.init();
      return pool.forward(Tensor::from({2}, {1, 2}, Device(device().name()))).to_vector()[0] == 2;
    };
    work();
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) work();
    });
    for (int round = 0; round < 50; ++round) REQUIRE(holds_in_child(work));
  }
}
