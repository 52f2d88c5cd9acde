#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

TEST_CASE("no convolution lands on a reference kernel" * doctest::test_suite("convolutions")) {
  const auto check_kernels = [](int64_t in, int64_t out, int64_t groups, int64_t kernel,
                                int64_t stride) {
    const auto layer = nn::Conv2dConfig{.in_channels = in,
                                        .out_channels = out,
                                        .kernel_size = kernel,
                                        .stride = stride,
                                        .padding = kernel / 2,
                                        .groups = groups}
                           .init();
    const Axis axis = Axis::sliding({.input = 14,
                                     .kernel = kernel,
                                     .stride = stride,
                                     .before = kernel / 2,
                                     .after = kernel / 2});
    std::string kernels;
    for (const MemoryFormat format : formats) {
      const Convolution eager{1, in, out, groups, 2, {Axis{}, axis, axis}, DType::f32, format};
      if (const auto answer = device().try_plan(eager); std::holds_alternative<Plan>(answer))
        kernels += std::get<Plan>(answer).kernel() + " ";
      for (const nn::Step& step : nn::plan_steps(layer, device(), eager.x()))
        kernels += step.kernel + " ";
    }
    CHECK_MESSAGE(kernels.find("ref") == std::string::npos, to_string(layer), ": ", kernels);
  };
  const std::array channels{1, 3, 4, 8, 16, 17, 24, 32};
  for (const auto& [kernel, stride] : {std::pair(1, 1), {1, 2}, {3, 1}, {5, 1}, {7, 2}}) {
    for (const int in : channels) {
      for (const int out : channels) check_kernels(in, out, 1, kernel, stride);
      for (const int groups : {2, 8, 16})
        check_kernels(groups * in, groups * in, groups, kernel, stride);
      for (const int multiplier : {1, 2}) check_kernels(in, multiplier * in, in, kernel, stride);
    }
  }
}
