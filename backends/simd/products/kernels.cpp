// Highway compiles this file once for each instruction set.

#include "backends/simd/products/kernels.hpp"

#include <limits>
#include <numbers>

#include "backends/simd/highway_targets.hpp"

#define HWY_TARGET_INCLUDE "backends/simd/products/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace tarn::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Real = float;

#include "backends/simd/vector/memory.hpp"

#include "backends/simd/vector/functions.hpp"

#include "backends/simd/vector/finish.hpp"

#include "backends/simd/vector/depthwise.hpp"
#include "backends/simd/vector/multiply.hpp"
#include "backends/simd/vector/winograd.hpp"

constexpr Products products{lanes,
                            widest_panel,
                            multiply,
                            depthwise,
                            {tile_from_input<2>, tile_to_output<2>},
                            {tile_from_input<4>, tile_to_output<4>},
                            activate};

}  // namespace
}  // namespace tarn::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tarn::simd {

const Products* products_for([[maybe_unused]] const Kernels& kernels) {
#if HWY_TARGETS & HWY_AVX3
  if (kernels.lanes == N_AVX3::lanes) return &N_AVX3::products;
#endif
#if HWY_TARGETS & HWY_AVX2
  if (kernels.lanes == N_AVX2::lanes) return &N_AVX2::products;
#endif
  return nullptr;
}

}  // namespace tarn::simd
#endif
