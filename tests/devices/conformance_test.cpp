#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

TEST_SUITE("pooling") {
  TEST_CASE("the known cases hold in f32") {
    expect_complete(conformance::known_cases(device(), DType::f32, sweep().threads));
  }

  TEST_CASE("the known cases hold in f64") {
    expect_complete(conformance::known_cases(device(), DType::f64, sweep().threads));
  }

  TEST_CASE("random pooling agrees with the reference") {
    expect_complete(conformance::sweep_pooling(device(), sweep()));
  }

  TEST_CASE("larger random pooling, which is tiled and threaded, agrees with the reference") {
    conformance::Sweep large = sweep();
    large.seed += 1'000'000;
    large.cases /= 16;
    large.most_elements *= 16;
    if (large.cases > 0) expect_complete(conformance::sweep_pooling(device(), large));
  }
}
