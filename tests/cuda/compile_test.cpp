#include <fmt/ranges.h>

#include <set>

#include "backends/cuda/convolution/convolution.hpp"
#include "backends/cuda/fused/design.hpp"
#include "conformance/src/harness.hpp"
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
      for (Task task : testing::both_directions(example.op, architecture == 75 ? 1 : 0)) {
        task.last_nan_wins = architecture == 80;
        const Variant variant =
            variant_of(task, testing::imagined_gpu(architecture), architecture != 80);
        if (!compiled.insert(variant.design.name(task)).second) continue;
        CHECK_FALSE(
            cuda::compile(variant.source(task, architecture != 75), architecture).image.empty());
      }
    }
    // Six methods, two of which also run backward, each staged or not, and "scatter".
    INFO(architecture, ": ", fmt::format("{}", fmt::join(compiled, " ")));
    CHECK(compiled.size() == 17);
  }
}

TEST_CASE("fill and copy compile for every architecture") {
  for (const int architecture : {75, 80, 90}) {
    for (const char* kernel :
         {"fill<bf16>", "transpose<f16, i64>", "transpose<bf16, bool>", "transpose<i32, f16>"}) {
      CHECK_FALSE(cuda::compile({"copy.cuh", kernel}, architecture).image.empty());
    }
  }
}

TEST_CASE("the gathering kernels compile") {
  for (const char* kernel :
       {"gather<u16, true>", "scatter_add<f64, false>", "claim<u64, true>", "put_claimed<u32, u8>"})
    CHECK_FALSE(cuda::compile({"indexing.cuh", kernel}, 75).image.empty());
}

TEST_CASE("the kernels of convolutions compile") {
  using enum Convolution::Pass;
  const Axis axis = Axis::sliding({.input = 14, .kernel = 3, .stride = 2, .before = 1});
  for (const auto& [pass, dtype] :
       {std::pair(forward, DType::bf16), {data, DType::f16}, {weight, DType::f32}}) {
    const Convolution op{
        2, 24, 24, 24, 2, {Axis{}, axis, axis}, dtype, MemoryFormat::channels_last, pass};
    CHECK_FALSE(
        cuda::compile(cuda::depthwise_source(testing::imagined_gpu(75), op, pass == forward), 75)
            .image.empty());
  }
  for (const char* kernel : {"fold<3, 2, 8>", "unfold<bf16, 1, 4, 1>"})
    CHECK_FALSE(cuda::compile({"fold.cuh", kernel}, 75).image.empty());
}

TEST_CASE("every instruction compiles in every type") {
  for (auto type = DType::f32; type <= DType::boolean;
       type = static_cast<DType>(static_cast<int>(type) + 1)) {
    Fused op{{5, 64},           2,        {{type, {64, 1}}},
             {{type, {64, 1}}}, {{1, 5}}, {{Opcode::load, type}, {Opcode::position, DType::i64}}};
    op.add({Opcode::random, DType::f32, {1, 1}});
    for (auto code = Opcode::cast; code <= Opcode::select;
         code = static_cast<Opcode>(static_cast<int>(code) + 1)) {
      const bool takes_floats = (code >= Opcode::sqrt && code <= Opcode::sigmoid) ||
                                code == Opcode::divide || code == Opcode::pow ||
                                code == Opcode::fma;
      if (code != Opcode::store && code != Opcode::random && (is_floating(type) || !takes_floats))
        op.add({code, type});
    }
    op.add({Opcode::store, type});
    const int architecture = type == DType::bf16 ? 75 : 90;
    CHECK_FALSE(
        cuda::compile(cuda::fused::Design(testing::imagined_gpu(architecture), op, 8).source(),
                      architecture)
            .image.empty());
  }
}

TEST_CASE("random fused programs compile") {
  for (int seed = 0; seed < testing::sweep({.cases = 16}).cases; ++seed) {
    conformance::Dice dice(seed);
    const Fused op =
        conformance::random_fused(dice.pick({DType::f32, DType::f16}), dice).simplified();
    if (cuda::fused::Design::objection(op)) continue;
    CHECK_FALSE(cuda::compile(cuda::fused::Design(testing::imagined_gpu(80), op, 8).source(), 80)
                    .image.empty());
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
