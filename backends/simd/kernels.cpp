// Highway compiles this file once for each instruction set.

#include "backends/simd/kernels.hpp"

#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "backends/simd/highway_targets.hpp"

#define HWY_TARGET_INCLUDE "backends/simd/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tarn::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each part builds on those above it.
#include "backends/simd/vector/memory.hpp"
#include "backends/simd/vector/merges.hpp"

#include "backends/simd/vector/fold.hpp"

#include "backends/simd/vector/across.hpp"
#include "backends/simd/vector/along.hpp"
#include "backends/simd/vector/moves.hpp"

template <template <class> class Op, class T>
void pool_with(Method method, const Pass& pass) {
  switch (method) {
    case Method::fold: return fold<Op, T>(pass);
    case Method::slide: return slide<Op, T>(pass);
    default: return pass.run < unroll * lanes ? fold<Op, T>(pass) : stream<Op<Floats>, T>(pass);
  }
}

void pool(Method method, Merge merge, const Pass& pass) {
  if (pass.from.winners.data != nullptr) return pool_with<ArgMax, Ranked>(method, pass);
  visit_floats(pass.from.values.dtype, [&]<class T>(T) {
    if (method == Method::reduce) return reduce<T>(merge, pass);
    if (method == Method::spread) return spread<T>(pass);
    switch (merge) {
      case Merge::sum: return pool_with<Sum, T>(method, pass);
      case Merge::long_sum: return pool_with<LongSum, T>(method, pass);
      case Merge::max: return pool_with<Max, T>(method, pass);
      case Merge::argmax: return pool_with<ArgMax, T>(method, pass);
    }
  });
}

}  // namespace
}  // namespace tarn::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tarn::simd {

Targets supported_targets() {
  static const std::vector<Kernels> targets = [] {
    std::vector<Kernels> found;
    const auto add = [&](int64_t target, const Kernels& kernels) {
      if (target == HWY_SCALAR || (hwy::SupportedTargets() & target) != 0) found.push_back(kernels);
    };
#define TARN_KERNELS(name, space) {name, space::lanes, space::pool, space::transpose, space::blend}
#if HWY_TARGETS & HWY_AVX3
    add(HWY_AVX3, TARN_KERNELS("AVX-512", N_AVX3));
#endif
#if HWY_TARGETS & HWY_AVX2
    add(HWY_AVX2, TARN_KERNELS("AVX2", N_AVX2));
#endif
#if HWY_TARGETS & HWY_NEON
    add(HWY_NEON, TARN_KERNELS("NEON", N_NEON));
#endif
    add(HWY_SCALAR, TARN_KERNELS("portable", N_SCALAR));
    return found;
  }();
  return targets;
}

}  // namespace tarn::simd
#endif
