// Highway compiles this file once for each instruction set.

#include "backends/simd/moves.hpp"

#include <cmath>
#include <limits>

#include "backends/simd/highway_targets.hpp"

#define HWY_TARGET_INCLUDE "backends/simd/moves.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tarn::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Real = float;

#include "backends/simd/vector/memory.hpp"

#include "backends/simd/vector/convert.hpp"
#include "backends/simd/vector/transpose.hpp"

}  // namespace

extern const Moves moves;
const Moves moves{transpose, blend, convert};

}  // namespace tarn::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
