// Compilation, memory and graphs, on the GPU.

#include <thread>

#include "cuda/examples.hpp"
#include "cuda/streams.hpp"
#include "support/testing.hpp"

using namespace tarn;
using testing::device;

namespace {

/// A plan with all its buffers.
struct Held {
  explicit Held(const Pool& op, const Device& on = device())
      : plan(on.plan(op)),
        x(Tensor::random(op.x.shape, on, op.x.dtype).to(op.x.format)),
        scratch(TensorType{{plan.scratch_bytes()}, DType::u8}, on) {
    for (const TensorType& type : plan.outputs()) outputs.emplace_back(type, on);
  }

  void run() const { plan.run({&x, 1}, outputs, scratch); }
  std::vector<float> y() const { return outputs[0].to_vector(); }
  void clear() const { outputs[0].copy_from(Tensor::full(plan.outputs()[0], 0, x.device())); }

  Plan plan;
  Tensor x;
  Tensor scratch;
  std::vector<Tensor> outputs;
};

/// Takes two launches and scratch.
Pool split_pool() { return testing::pool(PoolKind::max, testing::bins(1), {{1, 2, 200, 300}}); }

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE("200 image sizes through one layer cause a handful of compilations") {
  for (const Axis& windows :
       {testing::window(3, 2), testing::window(7), testing::bins(1), testing::bins(7)}) {
    const int64_t before = cuda::compilations();
    for (int64_t i = 0; i < 200; ++i) {
      device().plan(
          testing::pool(PoolKind::average, windows, {{1 + i % 5, 11, 20 + i, 31 + 2 * i}}));
    }
    CHECK(cuda::compilations() - before <= 7);
  }
}

TEST_CASE("a size that keeps coming back gets a kernel of its own, also in recorded work") {
  const auto of_size = [](int64_t size) {
    return testing::pool(PoolKind::average, testing::bins(5), {{2, 13, size, size + 1}});
  };
  for (int64_t size = 31; size < 35; ++size) device().plan(of_size(size));
  for (const bool is_recorded : {false, true}) {
    const Held held(of_size(is_recorded ? 37 : 38));
    Work work = [&](Stream stream) {
      held.plan.launch(
          {{held.x.raw_data()}, {held.outputs[0].raw_data()}, held.scratch.raw_data(), stream});
    };
    work(nullptr);
    const std::vector<float> wanted = held.y();
    held.clear();
    const int64_t before = cuda::compilations();
    if (is_recorded) work = device().backend().record(work);
    for (int run = 2; run <= 7; ++run) {
      held.clear();
      work(nullptr);
      CHECK(held.y() == wanted);
      CHECK(cuda::compilations() - before == (run < 3 ? 0 : 1));
    }
  }
}

TEST_CASE("training saves a byte for each maximum of up to 16 by 16, and nothing for an average") {
  const TensorType x{{2, 3, 40, 48}};
  for (const auto& [kernel, bytes_each] : {std::pair{2, 1}, {16, 1}, {17, 2}}) {
    const Pool op = testing::pool(PoolKind::max, testing::window(kernel, kernel), x);
    CHECK(device().plan(op).saved_bytes() == bytes_each * op.y().shape.elements());
    CHECK(device().plan(op).scratch_bytes() == 0);
  }
  CHECK(device().plan(testing::pool(PoolKind::average, testing::window(3), x)).saved_bytes() == 0);
}

TEST_CASE("a held plan allocates nothing and runs in the caller's graph") {
  const auto stream = testing::new_stream();
  const Held held(split_pool(), device().on_stream(stream.get()));
  REQUIRE(held.plan.scratch_bytes() > 0);
  held.run();
  const std::vector<float> wanted = held.y();
  held.clear();

  const int64_t on_device = device().memory_use().allocations;
  const int64_t on_host = testing::heap_allocations();
  held.run();
  CHECK(testing::heap_allocations() == on_host);
  CHECK(device().memory_use().allocations == on_device);
  held.clear();

  const auto graph = testing::capture(stream.get(), [&] { held.run(); });
  CHECK(held.y() != wanted);
  cuda::check(cudaGraphLaunch(graph.get(), stream.get()), "launch a graph");
  CHECK(held.y() == wanted);
}

TEST_CASE("recorded work can be repeated, and a failure to record leaves the device usable") {
  const Held held(split_pool());
  const auto work = [&](Stream stream) {
    held.plan.launch({{held.x.raw_data()},
                      {held.outputs[0].raw_data(), held.outputs[1].raw_data()},
                      held.scratch.raw_data(),
                      stream});
  };
  work(nullptr);
  const std::vector<float> wanted = held.y();
  CHECK_THROWS_AS(device().backend().record([](Stream) { throw Error("no luck"); }), Error);

  const Work recorded = device().backend().record(work);
  for (int repeat = 0; repeat < 2; ++repeat) {
    held.clear();
    recorded(nullptr);
    CHECK(held.y() == wanted);
  }
}

TEST_CASE("running out of memory leaves the device usable") {
  CHECK_THROWS_AS(device().allocate(int64_t{1} << 44), OutOfMemory);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(conformance::check_pool(device(), split_pool(), 1).ok());
}

TEST_CASE("using a second GPU does not open the first") {
  int count = 0;
  REQUIRE(cudaGetDeviceCount(&count) == cudaSuccess);
  if (count < 2) {
    MESSAGE("skipped: there is one GPU");
    return;
  }
  std::jthread([] {
    CHECK(Tensor::full({{2}}, 3, Device("cuda:1")).to_vector() == std::vector<float>{3, 3});
    CUcontext left = nullptr;
    REQUIRE(cuda::cuCtxGetCurrent(&left) == CUDA_SUCCESS);
    CHECK(left == nullptr);
  }).join();
}

TEST_CASE("a GPU that is not there is reported") {
  CHECK_THROWS_WITH_AS(Device("cuda:4096"), doctest::Contains("there is no GPU 4096"), Unsupported);
}

TEST_SUITE_END();
