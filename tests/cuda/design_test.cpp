// Every kernel design, on the GPU.

#include <cmath>
#include <future>
#include <limits>

#include "cuda/examples.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::cuda::pool;
using testing::device;

namespace {

/// `work` for each example, side by side because it compiles.
template <class Work>
auto for_all_examples(Work work) {
  std::vector<std::future<std::invoke_result_t<Work, testing::Example>>> results;
  // Side by side unless TARN_TEST_THREADS is 1: racecheck can lose launches from several threads.
  const auto policy =
      testing::sweep({.threads = 2}).threads > 1 ? std::launch::async : std::launch::deferred;
  for (const testing::Example& example : testing::examples()) {
    results.push_back(std::async(policy, work, example));
  }
  return results;
}

void sweep(Pool (*op_for)(std::uint64_t seed)) {
  testing::expect_ok(conformance::run_cases(
      testing::sweep({.cases = 40, .threads = 8}),
      [&](std::uint64_t seed) { return conformance::check_pool(device(), op_for(seed), seed); }));
}

Tensor bytes(int64_t count) { return Tensor::full({{count}, DType::u8}, 0, device()); }

/// The bytes of y, the winners and dx, from one variant of the kernels.
std::vector<std::vector<std::uint8_t>> train_once(const Pool& op, bool fixed) {
  const cuda::Gpu gpu = cuda::Gpu::find(0);
  const Task forward(op);
  const Tensor x = Tensor::random(op.x.shape, device(), op.x.dtype).to(op.x.format);
  const Tensor y = bytes(op.y().bytes());
  const Tensor winners = bytes(forward.outputs() * forward.winner_bytes);
  const Tensor dx = bytes(op.x.bytes());
  const auto run = [&](const Task& task, Buffers buffers) {
    const Kernel kernel = kernel_of(task, variant_of(task, gpu, fixed), gpu);
    const std::shared_ptr<void> scratch = device().allocate(kernel.scratch_bytes);
    buffers.scratch = scratch.get();
    kernel.run(buffers);
  };
  run(forward, {{x.raw_data()}, {y.raw_data(), winners.raw_data()}});
  if (op.pooling.kind != PoolKind::lp) {
    run(Task(PoolBackward{op}), {{y.raw_data(), winners.raw_data()}, {dx.raw_data()}});
  }
  return {y.to_vector<std::uint8_t>(), winners.to_vector<std::uint8_t>(),
          dx.to_vector<std::uint8_t>()};
}

/// The largest error, in units of epsilon, in values that should all be `wanted`.
double worst_error(const Tensor& tensor, double wanted) {
  double worst = 0;
  for (const double value : tensor.to_vector<double>())
    worst = std::max(worst, std::abs(value / wanted - 1));
  return worst / std::numeric_limits<float>::epsilon();
}

}  // namespace

TEST_SUITE_BEGIN("designs");

TEST_CASE("every design agrees with the reference") {
  auto reports = for_all_examples([](const testing::Example& example) {
    conformance::Report report;
    for (std::uint64_t seed = 0; seed < 4; ++seed)
      report += conformance::check_pool(device(), example.op, seed);
    return report;
  });
  conformance::Report all;
  for (std::size_t i = 0; const testing::Example& example : testing::examples()) {
    const conformance::Report report = reports[i++].get();
    INFO(to_string(example.op), "\n", report);
    CHECK(report.passed.contains("cuda:" + example.forward));
    CHECK(report.passed.contains("cuda:" + example.backward));
    all += report;
  }
  testing::expect_ok(all);
}

TEST_CASE("long windows agree with the reference, also in stages") { sweep(testing::long_pool); }

TEST_CASE("widely dilated windows agree with the reference") { sweep(testing::dilated_pool); }

TEST_CASE("windows that tile whole vectors agree with the reference") {
  sweep(testing::tiling_pool);
}

TEST_CASE("the gradients of wide windows agree with the reference, for any indices") {
  sweep([](std::uint64_t seed) {
    Pool op = testing::long_pool(seed);
    op.pooling.kind = PoolKind::max;
    if (!is_floating(op.x.dtype)) op.x.dtype = DType::f64;
    return testing::with(Winners::indices_i64, op);
  });
}

TEST_CASE("a kernel for any size gives the bits of one for this size") {
  auto results = for_all_examples([](const testing::Example& example) {
    return train_once(example.op, true) == train_once(example.op, false);
  });
  for (std::size_t i = 0; const testing::Example& example : testing::examples()) {
    INFO(to_string(example.op));
    CHECK(results[i++].get());
  }
}

TEST_CASE("long sums of equal terms, whose errors do not cancel, stay within the bound") {
  const double term = 0.1F;
  for (const auto& [length, kernel] :
       {std::pair{1 << 22, 1 << 22}, {12'000, 5001}, {9000, 4096}, {3000, 1001}, {400, 101}}) {
    const Axis windows{.kernel = kernel};
    const Pool op = testing::pool(PoolKind::average, windows, {{1, 2, length}});
    const Tensor y(op.y(), device());
    device().plan(op).run({Tensor::full(op.x, term, device())}, {y});
    CHECK(worst_error(y, term) <= 4 + std::sqrt(kernel));

    if (kernel == length) continue;
    const Tensor dx(op.x, device());
    device().plan(PoolBackward{op}).run({Tensor::full(op.y(), term, device())}, {dx});
    CHECK(worst_error(dx.slice(2, kernel, length - kernel), term) <= 4 + std::sqrt(kernel));
  }
}

TEST_SUITE_END();
