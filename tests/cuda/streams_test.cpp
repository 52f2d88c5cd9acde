// The caller's streams and graphs, on the GPU.

#include <tarn/interop/dlpack.hpp>
#include <tarn/tarn.hpp>
#include <thread>

#include "cuda/streams.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;
using namespace std::chrono_literals;

namespace {

const Shape shape{8, 16, 64, 64};

nn::AnyModule halve() { return nn::MaxPool2dConfig{.kernel_size = 2}.init(); }

/// Whatever is queued next waits a while, so that work on another stream would overtake it.
void keep_busy(Stream stream) {
  const auto sleep = [](void*) { std::this_thread::sleep_for(200ms); };
  cuda::check(cudaLaunchHostFunc(cuda::native(stream), sleep, nullptr), "queue a pause");
}

}  // namespace

TEST_SUITE_BEGIN("streams");

TEST_CASE("memory that a captured call takes stays with the graph") {
  const auto stream = new_stream();
  const Device here = device().on_stream(stream.get());
  nn::Sequential net;
  for (int i = 0; i < 3; ++i) net.add(halve());
  const Tensor x = Tensor::random(shape, here);
  const std::vector<float> wanted = net.forward(x).to_vector();
  const int64_t held = here.memory_use().held;

  Tensor y;
  auto graph = capture(stream.get(), [&] {
    y = net.forward(x);
    // No block of this size is cached.
    here.allocate(123'456'789);
  });
  const Tensor bystander = Tensor::full({{8, 16, 32, 32}}, 7, here);
  cuda::check(cudaGraphLaunch(graph.get(), stream.get()), "launch a graph");
  CHECK(y.to_vector() == wanted);
  CHECK(bystander.to_vector() == std::vector<float>(bystander.shape().elements(), 7));

  y = {};
  graph.reset();
  const auto is_back = [&] { return here.memory_use().held == held + bystander.type().bytes(); };
  for (int tries = 0; tries < 500 && !is_back(); ++tries) std::this_thread::sleep_for(10ms);
  CHECK(is_back());
}

TEST_CASE("freeing more than is kept for reuse leaves a capture whole") {
  const auto stream = new_stream();
  auto large = device().allocate(device().backend().reuse_limit() + 1);
  const int64_t cached = device().memory_use().cached;
  CHECK(capture(stream.get(), [&] { large.reset(); }) != nullptr);
  CHECK(device().memory_use().cached == cached);
}

TEST_CASE("work whose capture is spoilt runs without a graph") {
  int runs = 0;
  const Work recorded = device().backend().record([&](Stream) {
    if (runs++ == 0) std::jthread([] { cudaDeviceSynchronize(); }).join();
  });
  recorded(nullptr);
  CHECK(runs == 2);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("all of a call runs on the stream of its input") {
  const auto stream = new_stream();
  const Tensor x = Tensor::random(shape, device().on_stream(stream.get()));
  nn::Saved saved;
  const Tensor y = halve()->forward(x, saved);
  const std::vector<float> gradient = halve()->backward(saved, y).to_vector();
  const Tensor dy = Tensor::zeros(y.shape(), y.device());
  const Tensor dx = Tensor::zeros(shape, device());
  const Tensor addend =
      Tensor::random(shape, device(), DType::f32, 1).to(MemoryFormat::channels_last);
  const std::vector<float> sum = nn::add(x, addend.to(x.device())).to_vector();
  Tensor::zeros(shape, device());
  cuda::check(cudaDeviceSynchronize(), "wait");

  keep_busy(stream.get());
  dy.copy_from(y);
  halve()->backward(saved, dy, dx);
  x.device().synchronize();
  CHECK(dx.to_vector() == gradient);

  keep_busy(nullptr);
  CHECK(nn::add(x, addend).to_vector() == sum);
  device().synchronize();
}

TEST_CASE("a DLPack tensor goes back to its producer only after the work on it") {
  const auto stream = new_stream();
  const std::vector<float> wanted = halve()->forward(Tensor::random(shape, device())).to_vector();
  DLManagedTensor* exported = to_dlpack(Tensor::random(shape, device()));
  keep_busy(stream.get());
  const Tensor y = halve()->forward(from_dlpack(exported, stream.get()));
  const Tensor reused = Tensor::zeros(shape, device());
  CHECK(y.to_vector() == wanted);
}

TEST_CASE("managed memory comes in through DLPack") {
  void* memory = nullptr;
  REQUIRE(cudaMallocManaged(&memory, 2 * sizeof(float)) == cudaSuccess);
  const std::shared_ptr<void> owner(memory, cudaFree);
  std::ranges::copy(std::array<float, 2>{3, 7}, static_cast<float*>(memory));
  DLManagedTensor* exported = to_dlpack(Tensor::borrow(memory, {{2}}, device()));
  exported->dl_tensor.device.device_type = kDLCUDAManaged;
  CHECK(nn::global_max_pool1d(from_dlpack(exported)).to_vector()[0] == 7);
}

TEST_SUITE_END();
