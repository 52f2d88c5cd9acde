// Highway compiles this file once for each instruction set.

#include "backends/simd/fused/arithmetic.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/simd/highway_targets.hpp"
#include "core/src/scramble.hpp"

#define HWY_TARGET_INCLUDE "backends/simd/fused/arithmetic.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tarn::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Real = float;

#include "backends/simd/vector/memory.hpp"

#include "backends/simd/vector/functions.hpp"

/// Calls `visit(d, i)` on whole vectors, and then on single lanes.
HWY_INLINE void each_vector(int64_t count, const auto& visit) {
  int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + lanes <= count; i += lanes) visit(Floats(), i);
  for (; i < count; ++i) visit(OneLane(), i);
}

template <Opcode Code, unsigned Scalars, class Stored = float>
void map(const Strip& strip) {
  // Copies can stay in registers.
  const auto arguments = strip.arguments;
  const Wanted wanted = strip.wanted;
  std::array<float, 3> numbers{};
  for (int i = 0; i < 3; ++i) numbers[i] = (Scalars >> i & 1) != 0 ? *arguments[i] : 0;
  each_vector(strip.count, [&, y = strip.y](auto d, int64_t at) HWY_ATTR {
    const auto argument = [&](int i) HWY_ATTR {
      return i >= argument_count(Code) || (Scalars >> i & 1) != 0 ? hn::Set(d, numbers[i])
                                                                  : hn::LoadU(d, arguments[i] + at);
    };
    __builtin_prefetch(wanted.first + (at * wanted.bits_each >> 3), 0, 2);
    hn::StoreU(compute<Code, Stored>(d, argument(0), argument(1), argument(2)), d, y + at);
  });
}

/// At least one argument is a strip.
template <Opcode Code>
Map map_with(unsigned scalars) {
  return [&]<unsigned... All>(std::integer_sequence<unsigned, All...>) {
    return std::array<Map, sizeof...(All)>{map<Code, All>...}.at(scalars);
  }(std::make_integer_sequence<unsigned, (1U << argument_count(Code)) - 1>());
}

template <Opcode... Codes>
Map map_among(Opcode code, unsigned scalars) {
  Map found = nullptr;
  ((found = code == Codes ? map_with<Codes>(scalars) : found), ...);
  return found;
}

Map map_for(Opcode code, DType type, unsigned scalars) {
  using enum Opcode;
  if (code == cast)
    return type == DType::f16    ? map<cast, 0, Float16>
           : type == DType::bf16 ? map<cast, 0, BFloat16>
                                 : map<cast, 0>;
  return map_among<negate, abs, relu, floor, ceil, round, sqrt, rsqrt, exp, expm1, log, log1p, sin,
                   cos, tanh, erf, sigmoid, add, subtract, multiply, divide, maximum, minimum,
                   equal, not_equal, less, less_equal, fma, select>(code, scalars);
}

void widen_run(DType dtype, const void* from, float* to, int64_t count) {
  visit_floats(dtype, [&]<class T>(T) HWY_ATTR {
    each_vector(count, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(load(d, static_cast<const T*>(from) + i), d, to + i);
    });
  });
}

void narrow_run(DType dtype, const float* from, void* to, int64_t count) {
  visit_floats(dtype, [&]<class T>(T) HWY_ATTR {
    each_vector(count, [=](auto d, int64_t i)
                           HWY_ATTR { store(d, hn::LoadU(d, from + i), static_cast<T*>(to) + i); });
  });
}

/// Calls `visit` with the instruction that merges two values of the reduction.
HWY_INLINE void visit_merge(Opcode reduction, const auto& visit) {
  if (reduction == Opcode::max)
    return visit(std::integral_constant<Opcode, Opcode::maximum>(), lowest);
  if (reduction == Opcode::min)
    return visit(std::integral_constant<Opcode, Opcode::minimum>(), -lowest);
  visit(std::integral_constant<Opcode, Opcode::add>(), 0.0F);
}

template <Opcode Code>
HWY_INLINE float fold_row(const float* x, int64_t length, float start) {
  const Floats d;
  const auto merge = [](auto tag, auto a, auto b) HWY_ATTR { return compute<Code>(tag, a, b, b); };
  int64_t i = 0;
  auto total = hn::Set(OneLane(), start);
  if (length >= lanes) {
    // Several chains hide the latency of each, and keep each sum short.
    Vector a = hn::Set(d, start), b = a, c = a, e = a;
    for (; i + 4 * lanes <= length; i += 4 * lanes) {
      a = merge(d, a, hn::LoadU(d, x + i));
      b = merge(d, b, hn::LoadU(d, x + i + lanes));
      c = merge(d, c, hn::LoadU(d, x + i + 2 * lanes));
      e = merge(d, e, hn::LoadU(d, x + i + 3 * lanes));
    }
    for (; i + lanes <= length; i += lanes) a = merge(d, a, hn::LoadU(d, x + i));
    a = merge(d, merge(d, a, b), merge(d, c, e));
    const Vector all = Code == Opcode::add       ? hn::SumOfLanes(d, a)
                       : Code == Opcode::maximum ? hn::MaxOfLanes(d, a)
                                                 : hn::MinOfLanes(d, a);
    total = hn::Set(OneLane(), hn::AllFalse(d, hn::IsNaN(a)) ? hn::GetLane(all) : NAN);
  }
  for (; i < length; ++i) total = merge(OneLane(), total, hn::LoadU(OneLane(), x + i));
  return hn::GetLane(total);
}

void fold_rows(Opcode code, const float* x, int64_t rows, int64_t length, float* y) {
  visit_merge(code, [&](auto merge, float start) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row)
      y[row] = fold_row<merge()>(x + row * length, length, start);
  });
}

void gather_columns(Opcode code, const float* x, int64_t rows, int64_t length, double* totals) {
  visit_merge(code, [&](auto merge, float /*start*/) HWY_ATTR {
    constexpr Opcode merging = merge();
    each_vector(length, [=]<class D>(D d, int64_t i) HWY_ATTR {
      auto column = hn::LoadU(d, x + i);
      for (int64_t row = 1; row < rows; ++row)
        column = compute<merging>(d, column, hn::LoadU(d, x + row * length + i), column);
      const DoubleTag<D> doubles;
      for (double* total = totals + i; const auto half : widen(d, column)) {
        hn::StoreU(compute<merging>(doubles, hn::LoadU(doubles, total), half, half), doubles,
                   total);
        total += hn::Lanes(doubles);
      }
    });
  });
}

void spread_rows(const float* x, int64_t rows, int64_t length, float* y) {
  for (int64_t row = 0; row < rows; ++row)
    each_vector(length, [value = x[row], to = y + row * length](auto d, int64_t i)
                            HWY_ATTR { hn::StoreU(hn::Set(d, value), d, to + i); });
}

void random_run(const int64_t* counters, const int64_t* keys, float* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = random_unit(keys[i], counters[i]);
}

constexpr Arithmetic arithmetic{map_for,        widen_run,   narrow_run, fold_rows,
                                gather_columns, spread_rows, random_run};

}  // namespace
}  // namespace tarn::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tarn::simd {

const Arithmetic& arithmetic_for([[maybe_unused]] const Kernels& kernels) {
#if HWY_TARGETS & HWY_AVX3
  if (kernels.lanes == N_AVX3::lanes) return N_AVX3::arithmetic;
#endif
#if HWY_TARGETS & HWY_AVX2
  if (kernels.lanes == N_AVX2::lanes) return N_AVX2::arithmetic;
#endif
#if HWY_TARGETS & HWY_NEON
  if (kernels.lanes == N_NEON::lanes) return N_NEON::arithmetic;
#endif
  return N_SCALAR::arithmetic;
}

}  // namespace tarn::simd
#endif
