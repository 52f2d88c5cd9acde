#include <cuda_runtime_api.h>

#include <cstring>
#include <latch>
#include <semaphore>
#include <tarn/tarn.hpp>
#include <thread>

#include "backends/cuda/compiler.hpp"
#include "backends/cuda/libraries/libraries.hpp"
#include "cuda/streams.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

/// The same random values each time, `elements` past an aligned address.
Tensor shifted(const TensorType& type, int64_t elements) {
  const int64_t bytes = elements * size_of(type.dtype);
  const auto memory = device().allocate(bytes + type.bytes());
  Tensor tensor =
      Tensor::borrow(static_cast<std::byte*>(memory.get()) + bytes, type, device(), memory);
  tensor.copy_from(Tensor::random(type.shape, device(), type.dtype));
  return tensor;
}

/// A convolution and a linear layer, so that it calls both libraries.
nn::Sequential two_layers(int64_t channels) {
  nn::Sequential net;
  net.add(nn::Conv2dConfig{.in_channels = 8, .out_channels = channels, .kernel_size = 3}.init());
  net.add(nn::LinearConfig{.in_features = 8, .out_features = 8}.init());
  nn::randomize_weights(net, 1);
  net.to(device());
  return net;
}

/// Runs `work` on a thread that has to create its handles, since others hold all that exist.
void with_new_handles(const nn::Module& net, const Tensor& x, const std::function<void()>& work) {
  static int holders = 8;
  std::latch holding(++holders);
  std::latch done(1);
  std::vector<std::jthread> threads(holders);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      net.forward(x).to_vector();
      holding.count_down();
      done.wait();
    });
  }
  holding.wait();
  std::jthread(work).join();
  done.count_down();
}

/// Takes all the GPU's memory, in blocks that the device keeps for reuse once they are freed.
std::vector<std::shared_ptr<void>> fill_gpu() {
  std::vector<std::shared_ptr<void>> blocks;
  for (int64_t bytes = int64_t{1} << 30; bytes >= 1 << 16;) {
    try {
      blocks.push_back(device().allocate(bytes));
    } catch (const OutOfMemory&) {
      bytes /= 2;
    }
  }
  return blocks;
}

}  // namespace

TEST_SUITE_BEGIN("cudnn");

TEST_CASE("two threads run one model, and one executable, on two streams at once") {
  nn::AnyModule model = nn::ModelFile::load("tests/devices/small_network.json").model;
  nn::randomize_weights(*model, 1);
  const Shape shape{16, 3, 33, 30};
  const std::array inputs{Tensor::random(shape, {}, DType::f32, 1),
                          Tensor::random(shape, {}, DType::f32, 2)};
  const std::array expected{model->forward(inputs[0]), model->forward(inputs[1])};
  model->to(device());
  const nn::Executable compiled = nn::compile(*model, device(), {shape});

  std::array<cudaStream_t, 2> streams{};
  std::array<std::vector<Tensor>, 2> results;
  std::array<std::jthread, 2> threads;
  for (const int i : {0, 1}) {
    REQUIRE(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking) == cudaSuccess);
    threads[i] = std::jthread([&, i] {
      const Tensor x = inputs[i].to(device().on_stream(streams[i]));
      // Nothing waits in here, so the two streams' work overlaps.
      for (int run = 0; run < 10; ++run)
        results[i].insert(results[i].end(), {model->forward(x), compiled.forward(x)});
    });
  }
  for (const int i : {0, 1}) {
    threads[i].join();
    CHECK(results[i].size() == 20);
    for (const Tensor& y : results[i]) CHECK(distance(y, expected[i]) < 5e-5);
    CHECK(distance(results[i][0].to(device()), expected[i]) < 5e-5);
    cudaStreamDestroy(streams[i]);
  }
}

TEST_CASE("a thread that has used cuBLAS ends without spoiling a capture") {
  const Tensor matrix = Tensor::random({8, 8}, device());
  std::binary_semaphore used(0), may_end(0);
  std::jthread worker([&] {
    nn::linear(matrix, matrix).to_vector();
    used.release();
    may_end.acquire();
  });
  used.acquire();
  CHECK_NOTHROW(capture(new_stream().get(), [&] {
    may_end.release();
    worker.join();
  }));
}

TEST_CASE("a thread's first call leaves its own capture, and another thread's, whole") {
  const nn::Sequential net = two_layers(8);
  const Tensor x = Tensor::random({2, 8, 10, 10}, device());
  const std::vector<float> wanted = net.forward(x).to_vector();
  for (const unsigned flags : {cudaStreamNonBlocking, cudaStreamDefault}) {
    const auto stream = new_stream(flags);
    const auto other = new_stream();
    for (const bool is_own : {true, false}) {
      Tensor y;
      const auto run = [&] { y = net.forward(x.on_stream((is_own ? stream : other).get())); };
      with_new_handles(net, x, [&] {
        const auto graph =
            capture(stream.get(), [&] { is_own ? run() : std::jthread(run).join(); });
        cuda::check(cudaGraphLaunch(graph.get(), stream.get()), "launch a graph");
        CHECK(y.to_vector() == wanted);
      });
    }
  }
}

TEST_CASE("the libraries get the memory that is cached, and without any, memory runs out") {
  const nn::Sequential net = two_layers(24);
  const Tensor x = Tensor::random({2, 8, 10, 10}, device());
  const std::vector<float> wanted = net.forward(x).to_vector();
  // A cuDNN handle takes memory on the GPU.
  const Axis axis = Axis::sliding({.input = 9, .kernel = 3});
  const Convolution pass{1, 5, 7, 1, 2, {Axis{}, axis, axis}, DType::f32};
  with_new_handles(net, x, [&] {
    std::vector<std::shared_ptr<void>> blocks = fill_gpu();
    CHECK_THROWS_AS(device().plan(pass), OutOfMemory);
    blocks.erase(blocks.begin(), blocks.begin() + 2);
    REQUIRE(device().memory_use().cached > 0);
    CHECK_NOTHROW(device().plan(pass));
    CHECK(device().memory_use().cached == 0);
    CHECK(net.forward(x).to_vector() == wanted);
  });
  device().empty_cache();
}

TEST_CASE("f32 means f32, unless TF32 is asked for") {
  nn::Sequential net;
  net.add(nn::Conv2dConfig{.in_channels = 64, .out_channels = 64, .kernel_size = 3}.init());
  net.add(nn::LinearConfig{.in_features = 64, .out_features = 64}.init());
  nn::randomize_weights(net, 1);
  const Tensor x = Tensor::random({4, 64, 66, 66});
  const auto error = [&](bool allow_tf32) {
    return distance(
        nn::compile(net, device(), x.type(), {.allow_tf32 = allow_tf32}).forward(x.to(device())),
        net.forward(x));
  };
  CHECK(error(false) < 1e-4);
  CHECK(error(true) < 2e-2);
}

TEST_CASE(
    "a convolution gives the same bits wherever its tensors start, and keeps the kernel that it is "
    "asked for") {
  const cuda::Gpu gpu = cuda::Gpu::find(0);
  const Axis rows{.input = 13, .kernel = 3, .before = 1, .after = 1};
  const Axis columns{.input = 5, .kernel = 3, .stride = 2, .before = 1, .after = 1};
  const Convolution op{.batch = 3,
                       .in_channels = 40,
                       .out_channels = 64,
                       .groups = 2,
                       .axes = {Axis{}, Axis::sliding(rows), Axis::sliding(columns)},
                       .dtype = gpu.architecture >= 80 ? DType::bf16 : DType::f16,
                       .format = MemoryFormat::channels_last};
  ConvolutionLayer layer{
      op,
      true,
      false,
      {{Opcode::load, op.dtype}, {Opcode::relu, op.dtype}, {Opcode::store, op.dtype, {1}}}};
  const auto name_of = [](const Plan& plan) { return plan.kernel().substr(std::strlen("cuda:")); };
  const Plan first_guess = device().plan(layer);
  layer.convolution.leeway.tune = true;
  const Plan tuned = device().plan(layer);
  layer.convolution.leeway.preferred = name_of(first_guess);
  CHECK(name_of(device().plan(layer)) == name_of(first_guess));
  layer.convolution.leeway.preferred = "cudnn 9999 1=1";
  CHECK(name_of(device().plan(layer)) == name_of(tuned));

  for (const Plan& plan : {first_guess, tuned}) {
    const Tensor weight = plan.pack(Tensor::random(op.weight().shape, device(), op.dtype));
    const auto result = [&](int64_t x_shift, int64_t bias_shift, int64_t y_shift) {
      const Tensor y = shifted(op.y(), y_shift);
      plan.run(
          {shifted(op.x(), x_shift), weight, shifted({{op.out_channels}, op.dtype}, bias_shift)},
          {y});
      return y.to_vector();
    };
    const std::vector<float> wanted = result(0, 0, 0);
    for (const int64_t shift : {1, 2, 4}) {
      CHECK(result(shift, 0, 0) == wanted);
      CHECK(result(0, shift, 0) == wanted);
      CHECK(result(0, 0, shift) == wanted);
    }
  }
}

TEST_SUITE_END();

// ctest runs this after a process that has done the same.
TEST_CASE("a second process starts resnet50 without compiling or tuning" *
          doctest::test_suite("second-process")) {
  nn::ModelFile file = nn::ModelFile::load("configs/resnet50.json");
  nn::randomize_weights(*file.model, 0);
  const Tensor x = Tensor::full({{2, 3, 224, 224}}, 1, device());
  CHECK(nn::compile(*file.model, device(), x.type()).forward(x).to_vector().size() == 2000);
  if (std::getenv("TARN_TEST_FIRST_PROCESS") != nullptr) return;
  CHECK(cuda::compilations() == 0);
  CHECK(cuda::tunings() == 0);
}
