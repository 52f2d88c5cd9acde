#pragma once

#include "core/src/scramble.hpp"
#include "tarn/shape.hpp"

namespace tarn::nn {

/// Random numbers that are the same with every standard library, unlike those of <random>.
class Draws {
 public:
  explicit Draws(std::uint64_t seed) : state_(scramble(seed + 1)) {}

  std::uint64_t bits() { return scramble(state_ += 0x9e3779b97f4a7c15); }
  /// From 0 to `count` - 1.
  int64_t below(int64_t count) { return static_cast<int64_t>(bits() % count); }
  double between(double least, double most) {
    return least + (most - least) * static_cast<double>(bits() >> 11) * 0x1p-53;
  }
  bool chance(double probability) { return between(0, 1) < probability; }

 private:
  std::uint64_t state_;
};

}  // namespace tarn::nn
