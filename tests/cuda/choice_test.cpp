// How kernels are chosen, which takes neither a GPU nor a compiler.

#include <cstdlib>

#include "core/src/ops/pool.hpp"
#include "cuda/examples.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::cuda::pool;

namespace {

void check_limits(const Task& task, const cuda::Gpu& gpu, bool fixed) {
  const Variant variant = variant_of(task, gpu, fixed);
  const cuda::Grid grid = Launch(task, variant, gpu).grid;
  CHECK(grid.shared_bytes <= gpu.shared_bytes);
  CHECK(grid.threads % 32 == 0);
  CHECK(grid.threads > 0);
  CHECK(grid.threads <= variant.design.threads);
  CHECK(grid.blocks > 0);
  CHECK(grid.blocks <= cuda::Grid::most_blocks);
  // The members of a team meet at barriers, so a block cannot take its windows in rounds.
  const int64_t team = variant.design.team_size();
  CHECK((team == 1 || product(variant.blocks.workers.tiles) * team <= grid.threads));
}

}  // namespace

TEST_SUITE_BEGIN("without-gpu");

TEST_CASE("every choice is within the GPU's limits") {
  for (std::uint64_t seed = 0; seed < 1500; ++seed) {
    Pool op = conformance::random_pool(seed, seed % 3 == 0   ? 5'000'000'000
                                             : seed % 3 == 1 ? 10'000'000
                                                             : 30'000);
    if (op.pooling.kind == PoolKind::max && op.winners == Winners::none && seed % 2 == 0)
      op.winners = Winners::saved;
    if (seed % 11 == 0) op = testing::long_pool(seed);
    if (seed % 13 == 0) op = testing::dilated_pool(seed);
    INFO(to_string(op));
    const cuda::Gpu gpu = testing::imagined_gpu(seed % 5 < 2 ? 75 : 90);
    for (const Task& task : stages_of(op, gpu)) check_limits(task, gpu, seed % 7 < 4);
    if (!is_floating(op.x.dtype) || (op.pooling.has_winners() && op.winners == Winners::none))
      continue;
    for (const Task& task :
         stages_of(PoolBackward{with_maxima(op), seed % 4 == 0 ? 1.0 : 0.0}, gpu))
      check_limits(task, gpu, seed % 7 < 4);
  }
}

TEST_CASE("no window whose neighbours overlap much is left to a loop over all its cells") {
  const cuda::Gpu gpu = testing::imagined_gpu(90);
  for (const auto& [kernel, shape] : {std::pair{7, Shape{2, 8, 64, 64, 64}},
                                      {41, Shape{2, 8, 64, 64, 64}},
                                      {301, Shape{2, 3, 1080, 1920}},
                                      {2001, Shape{2, 3, 48'000}}}) {
    for (const PoolKind kind : {PoolKind::max, PoolKind::average}) {
      const Pool op = testing::pool(kind, testing::window(kernel), {shape, DType::f16});
      INFO(to_string(op));
      for (const auto& stages : {stages_of(op, gpu), stages_of(PoolBackward{op}, gpu)}) {
        for (const Task& stage : stages)
          CHECK((choose(stage, gpu).unrolls_windows() || choose(stage, gpu).scatters()));
        CHECK(stages.front().dtype == DType::f16);
        CHECK(stages.back().result_dtype == DType::f16);
      }
    }
  }
}

TEST_CASE("a widely dilated window takes no scratch") {
  const cuda::Gpu gpu = testing::imagined_gpu(90);
  for (const MemoryFormat format : testing::formats) {
    const Task task(testing::pool(PoolKind::max, testing::window(3, 1, 16),
                                  {{2, 21, 128, 128, 128}, DType::f32, format}));
    CHECK(Launch(task, variant_of(task, gpu, true), gpu).scratch_bytes == 0);
  }
}

TEST_CASE("the batch size is no constant of a kernel") {
  const cuda::Gpu gpu = testing::imagined_gpu(90);
  for (const testing::Example& example : testing::examples()) {
    const auto sources = [&](int64_t batch) {
      Pool op = example.op;
      op.x.shape[0] = batch;
      std::vector<cuda::Source> all;
      for (const Task& task : testing::both_directions(op))
        all.push_back(variant_of(task, gpu, true).source(task));
      return all;
    };
    INFO(to_string(example.op));
    CHECK((sources(1) == sources(2)));
    CHECK((sources(2) == sources(100'003)));
  }
}

TEST_CASE("TARN_CUDA_TUNE changes the tile and the block") {
  const Task task(testing::pool(PoolKind::max, testing::window(3, 2), {{8, 8, 112, 112}}));
  const auto tuned = [&](const char* settings) {
    setenv("TARN_CUDA_TUNE", settings, 1);
    const std::shared_ptr<void> restore(nullptr, [](void*) { unsetenv("TARN_CUDA_TUNE"); });
    return variant_of(task, testing::imagined_gpu(90), true);
  };
  const Variant variant = tuned("tile_height=2 threads=64 shared_kib=8");
  CHECK(variant.design.tile[height] == 2);
  CHECK(variant.blocks.workers.threads <= 64);
  CHECK(variant.blocks.shared.bytes <= 8 * 1024);
  CHECK_THROWS_WITH_AS(tuned("thread=64"), doctest::Contains("thread=64"), InvalidArgument);
  CHECK_THROWS_AS(tuned("threads=0"), InvalidArgument);
  CHECK_THROWS_AS(tuned("tile_height=500"), InvalidArgument);
}

TEST_SUITE_END();
