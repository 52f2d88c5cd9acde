// The pooling kernels. Each file in families/ says what they work in, and then includes this one,
// which Highway compiles once for each instruction set.

#include "backends/simd/kernels.hpp"

#include <hwy/cache_control.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "backends/simd/highway_targets.hpp"
#include "backends/simd/stencil.hpp"

#define HWY_TARGET_INCLUDE "backends/simd/kernel_family.hpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tarn::simd::HWY_NAMESPACE {

extern const Moves moves;

namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Real = TARN_REAL;
constexpr bool takes_minima = TARN_TAKES_MINIMA;

// Each part builds on those above it.
#include "backends/simd/vector/memory.hpp"
#include "backends/simd/vector/merges.hpp"

#include "backends/simd/vector/fold.hpp"

#include "backends/simd/vector/across.hpp"
#include "backends/simd/vector/along.hpp"

#if HWY_TARGET == HWY_SCALAR
constexpr auto apply = nullptr;
#else
#include "backends/simd/vector/one_window.hpp"
#include "backends/simd/vector/stencil.hpp"

#include "backends/simd/vector/chunks.hpp"

template <class Op, class T>
void apply_with(const Stencil& stencil, const Cells& from, const Cells& to, Range tiles) {
  if (stencil.chunks.empty()) return pool_cells<Op, T>(stencil, from, to, tiles);
  const int64_t near_end = stencil.first_tile_near_end(tiles);
  if (near_end > tiles.begin) {
    stencil.chunk_vectors == 1 ? pool_chunks<Op, T, 1>(stencil, from, to, {tiles.begin, near_end})
                               : pool_chunks<Op, T, 2>(stencil, from, to, {tiles.begin, near_end});
  }
  pool_chunks<Op, T, 2, 0, true>(stencil, from, to, {near_end, tiles.end});
}

void apply(const Stencil& stencil, const Cells& from, const Cells& to, Range tiles) {
  visit_floats(from.values.dtype, [&]<class T>(T) {
    if constexpr (!takes_minima) {
      if (stencil.sums_winners) return apply_with<Sum<Floats>, Won<T> >(stencil, from, to, tiles);
      if (stencil.merge == Merge::sum) return apply_with<Sum<Floats>, T>(stencil, from, to, tiles);
    }
    if (stencil.merge == Merge::max) return apply_with<Max<Floats>, T>(stencil, from, to, tiles);
    apply_with<ArgMax<Floats>, T>(stencil, from, to, tiles);
  });
}
#endif

template <template <class> class Op, class T>
void pool_with(Method method, const Pass& pass) {
  switch (method) {
    case Method::fold: return fold<Op, T>(pass);
    case Method::slide: return slide<Op, T>(pass);
    default: return stream<Op<Floats>, T>(pass);
  }
}

void pool(Method method, Merge merge, const Pass& pass) {
  if (pass.from.winners.data != nullptr) return pool_with<ArgMax, Ranked>(method, pass);
  visit_floats(pass.from.values.dtype, [&]<class T>(T) {
    if (method == Method::reduce) return reduce<T>(merge, pass);
    if (merge == Merge::max) return pool_with<Max, T>(method, pass);
    if (merge == Merge::argmax) return pool_with<ArgMax, T>(method, pass);
    if constexpr (!takes_minima) {
      if (method == Method::spread) return spread<T>(pass);
      if constexpr (in_f32) {
        if (merge == Merge::long_sum) return pool_with<LongSum, T>(method, pass);
      }
      pool_with<Sum, T>(method, pass);
    }
  });
}

}  // namespace
}  // namespace tarn::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tarn::simd {

template <>
Targets supported_targets<TARN_REAL, TARN_TAKES_MINIMA>() {
  static const std::vector<Kernels> targets = [] {
    std::vector<Kernels> found;
    const auto add = [&](int64_t target, const Kernels& kernels) {
      if (target == HWY_SCALAR || (hwy::SupportedTargets() & target) != 0) found.push_back(kernels);
    };
#define TARN_KERNELS(name, space) \
  {name, dtype_of<TARN_REAL>(), space::lanes, space::pool, space::apply, &space::moves}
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
