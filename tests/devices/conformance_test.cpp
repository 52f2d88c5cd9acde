#include "support/testing.hpp"

using namespace tarn;

TEST_CASE("random pooling agrees with the reference") {
  testing::expect_ok(conformance::sweep_pooling(testing::device(), testing::sweep()));
}
