#include <iostream>

#include "backends/simd/backend.hpp"
#include "support/testing.hpp"

using namespace tarn;

namespace {

/// A device for each instruction set that this processor has.
const std::vector<Device>& devices() {
  static const std::vector<Device> all = [] {
    std::vector<Device> opened;
    for (auto targets = simd::supported_targets(); !targets.empty(); targets = targets.subspan(1)) {
      const std::string name = std::string("simd-") + targets.front().name;
      register_backend(name, [targets](int) { return simd::open_with(targets); });
      opened.emplace_back(name);
    }
    return opened;
  }();
  return all;
}

}  // namespace

TEST_CASE("random pooling agrees with the reference on every instruction set") {
  for (const Device& device : devices()) {
    std::cout << device.description() << '\n';
    testing::expect_ok(conformance::sweep_pooling(device, testing::sweep()));
  }
}
