// What can be checked without a GPU.

#include "backends/cuda/compiler.hpp"
#include "support/testing.hpp"

using namespace tarn;

TEST_CASE("fill and copy compile for every architecture") {
  for (const int architecture : {75, 80, 90}) {
    for (const char* kernel :
         {"fill<bf16>", "copy<f16, i64>", "copy<bf16, u8>", "transpose<i32, f16>"}) {
      CHECK_FALSE(cuda::compile({"copy.cuh", kernel}, architecture).image.empty());
    }
  }
}

TEST_CASE("a GPU newer than the compiler gets PTX") {
  CHECK(cuda::compile({"copy.cuh", "fill<f32>"}, 990).image.find(".entry") != std::string::npos);
}

TEST_CASE("a failed compilation reports the compiler's message") {
  CHECK_THROWS_WITH_AS(cuda::compile({"copy.cuh", "fill<f32>", "#error no luck"}, 75),
                       doctest::Contains("#error directive: no luck"), Error);
}
