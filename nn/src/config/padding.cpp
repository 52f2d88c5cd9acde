#include <fmt/format.h>

#include "tarn/error.hpp"
#include "tarn/nn/geometry.hpp"

namespace tarn::nn {

int64_t Padding::amount(int side, int rank) const {
  const auto count = std::ssize(amounts_);
  if (count != 1 && count != rank && count != 2 * rank) {
    throw InvalidArgument(
        fmt::format("Explicit has {} values, but in {}-D it takes {} (all the befores, then all "
                    "the afters), one per axis, or one",
                    count, rank, 2 * rank));
  }
  // The shorter forms repeat.
  return amounts_[side % count];
}

std::vector<int64_t> Padding::amounts(int rank) const {
  std::vector<int64_t> all(2 * rank);
  for (int side = 0; mode_ == Mode::explicit_amounts && side < 2 * rank; ++side)
    all[side] = amount(side, rank);
  return all;
}

Axis Padding::resolve(Axis window, int position, int rank, bool ceil_mode) const {
  if (mode_ == Mode::explicit_amounts) {
    window.before = amount(position, rank);
    window.after = amount(position + rank, rank);
  } else if (mode_ != Mode::valid && std::min({window.input, window.stride, window.kernel}) > 0) {
    const int64_t last_start = (window.input - 1) / window.stride * window.stride;
    const int64_t reach =
        checked_add(last_start + 1, checked_mul(window.dilation, window.kernel - 1));
    const int64_t total = std::max(reach, window.input) - window.input;
    window.before = mode_ == Mode::same ? total / 2 : total - total / 2;
    window.after = total - window.before;
  }
  return Axis::sliding(window, ceil_mode);
}

}  // namespace tarn::nn
