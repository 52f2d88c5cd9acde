#include <fmt/ranges.h>

#include <set>

#include "cuda/examples.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::cuda::pool;

TEST_SUITE_BEGIN("without-gpu");

TEST_CASE("every pooling design compiles for every architecture") {
  for (const int architecture : {75, 80, 90}) {
    std::set<std::string> compiled;
    for (const testing::Example& example : testing::examples()) {
      // Each architecture takes one of the other forms along.
      for (const Task& task : testing::both_directions(example.op, architecture == 75 ? 1 : 0)) {
        const Variant variant =
            variant_of(task, testing::imagined_gpu(architecture), architecture != 80);
        if (!compiled.insert(variant.design.name(task)).second) continue;
        CHECK_FALSE(
            cuda::compile(variant.source(task, architecture != 75), architecture).image.empty());
      }
    }
    // Six methods, two of which also run backward, each staged or not.
    INFO(architecture, ": ", fmt::format("{}", fmt::join(compiled, " ")));
    CHECK(compiled.size() == 16);
  }
}

TEST_CASE("fill and copy compile for every architecture") {
  for (const int architecture : {75, 80, 90}) {
    for (const char* kernel :
         {"fill<bf16>", "copy<f16, i64>", "copy<bf16, u8>", "transpose<i32, f16>"}) {
      CHECK_FALSE(cuda::compile({"copy.cuh", kernel}, architecture).image.empty());
    }
  }
}

TEST_CASE("on compute capability 12, staging does not call into the driver") {
  const Task task(testing::pool(PoolKind::max, testing::window(3, 2), {{2, 8, 112, 112}}));
  const Variant variant = variant_of(task, testing::imagined_gpu(120), true);
  REQUIRE(variant.design.bulk);
  CHECK(cuda::compile(variant.source(task), 120).image.find("__cuda_syscall") == std::string::npos);
}

TEST_CASE("a GPU newer than the compiler gets PTX") {
  CHECK(cuda::compile({"copy.cuh", "fill<f32>"}, 990).image.find(".entry") != std::string::npos);
}

TEST_CASE("a failed compilation reports the compiler's message") {
  CHECK_THROWS_WITH_AS(cuda::compile({"copy.cuh", "fill<f32>", "#error no luck"}, 75),
                       doctest::Contains("#error directive: no luck"), Error);
}

TEST_SUITE_END();
