#include "tarn/pooling.hpp"

#include <fmt/format.h>

#include <numeric>

#include "tarn/error.hpp"

namespace tarn {
namespace {

void require_at_least(std::string_view what, int64_t value, int64_t least) {
  if (value < least) {
    throw InvalidArgument(fmt::format("{} is {}, but must be at least {}", what, value, least));
  }
}

}  // namespace

Axis Axis::sliding(Axis wanted, bool ceil_mode) {
  Axis axis = wanted;
  require_at_least("the length of a spatial axis", axis.input, 1);
  require_at_least("the kernel size", axis.kernel, 1);
  require_at_least("the stride", axis.stride, 1);
  require_at_least("the dilation", axis.dilation, 1);
  require_at_least("the padding", std::min(axis.before, axis.after), 0);

  const int64_t span = checked_add(checked_mul(axis.dilation, axis.kernel - 1), 1);
  const int64_t padded = checked_add(axis.input, checked_add(axis.before, axis.after));
  const int64_t slack = padded - span;
  axis.output = floor_div(slack, axis.stride) + 1;
  const bool next_starts_in_input = axis.output < ceil_div(axis.input + axis.before, axis.stride);
  if (ceil_mode && slack % axis.stride != 0 && next_starts_in_input) ++axis.output;
  if (axis.output < 1) {
    throw InvalidArgument(
        fmt::format("a window of {} cells does not fit an axis of {} with padding {} and {}; "
                    "use a larger input, a smaller kernel or more padding",
                    span, axis.input, axis.before, axis.after));
  }

  // Values that cannot matter get one form, so that kernels see no needlessly huge number.
  if (axis.kernel == 1) axis.dilation = 1;
  if (axis.output == 1) axis.stride = std::min(axis.stride, std::max(padded, span));
  // Kernels may add any two positions without a check.
  checked_mul(std::max({padded, span, axis.stride}), 4);
  return axis;
}

Axis Axis::bins(int64_t input, int64_t output) {
  require_at_least("the length of a spatial axis", input, 1);
  require_at_least("the output size", output, 1);
  if (input % output == 0) {
    return sliding({.input = input, .kernel = input / output, .stride = input / output});
  }
  checked_mul(checked_mul(input, output), 4);
  const int64_t longest = ceil_div(input + output - std::gcd(input, output), output);
  return {.input = input, .output = output, .kernel = longest, .adaptive = true};
}

}  // namespace tarn
