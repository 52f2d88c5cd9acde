#pragma once

// Small operators that between them reach every kernel design.

#include <string>
#include <vector>

#include "backends/cuda/pool/runner.hpp"
#include "backends/cuda/pool/stages.hpp"
#include "conformance/src/harness.hpp"

namespace tarn::testing {

/// A window with the padding that keeps the size at stride 1. Its `input` is filled in later.
inline Axis window(int64_t kernel, int64_t stride = 1, int64_t dilation = 1) {
  const int64_t padding = dilation * (kernel - 1);
  return {.kernel = kernel,
          .stride = stride,
          .dilation = dilation,
          .before = padding / 2,
          .after = padding - padding / 2};
}

inline Axis bins(int64_t output) { return {.output = output, .adaptive = true}; }

/// The same windows along each axis after the first two. A maximum saves its winners.
inline Pool pool(PoolKind kind, const Axis& windows, const TensorType& x,
                 bool count_include_pad = false) {
  Pool op{
      .pooling = {.kind = kind, .rank = x.shape.rank() - 2, .count_include_pad = count_include_pad},
      .x = x,
      .winners = Pooling{kind}.has_winners() ? Winners::saved : Winners::none};
  auto extent = x.shape.begin() + 2;
  for (Axis& axis : op.pooling.pooled_axes()) {
    axis = windows;
    axis.input = *extent++;
    axis = windows.adaptive ? Axis::bins(axis.input, windows.output) : Axis::sliding(axis);
  }
  return op;
}

inline Pool with(Winners winners, Pool op) {
  op.winners = winners;
  return op;
}

struct Example {
  Pool op;
  std::string forward;
  std::string backward;
};

inline std::vector<Example> examples() {
  using enum DType;
  using enum PoolKind;
  constexpr auto last = MemoryFormat::channels_last;
  constexpr int64_t huge = int64_t{1} << 40;
  return {
      {pool(max, window(3, 2), {{2, 16, 23, 18}, f16, last}), "tile", "gather"},
      {pool(max, window(3, 2), {{1, 3, 131, 77}, bf16}), "tile_staged", "gather_staged"},
      {pool(average, window(3), {{2, 12, 9, 14}, f32, last}), "tile", "tile_backward"},
      {pool(average, window(25), {{3, 1, 9001}, f16}), "tile_staged", "tile_backward_staged"},
      {pool(max, window(5), {{2, 40, 13, 11}, bf16, last}), "separable", "walk"},
      {pool(max, window(7), {{1, 2, 75, 130}, f32}), "separable_staged", "walk_staged"},
      {pool(average, window(5), {{1, 8, 30, 21}, f32, last}), "separable", "separable_backward"},
      {pool(average, window(17), {{3, 1, 60, 71}, f16}), "separable_staged",
       "separable_backward_staged"},
      {pool(max, window(301), {{3, 1, 1500}, f16}), "tile_staged", "scatter"},
      {pool(average, window(70, 3), {{2, 8, 400}, f32, last}), "tile", "gather"},
      {pool(max, window(7), {{1, 67, 20, 23}, f16, last}), "separable", "walk"},
      {pool(max, bins(3), {{2, 24, 20, 13}, f16, last}), "loop", "spread"},
      {pool(average, bins(6), {{5, 3, 65, 70}, f32}), "loop_staged", "spread_staged"},
      {pool(max, bins(7), {{9, 5, 18, 25}, f16}), "loop_staged", "spread_staged"},
      {pool(max, bins(1), {{1, 8, 70, 90}, f32, last}), "loop_split", "spread"},
      {pool(average, bins(1), {{1, 3, 150, 171}, bf16, last}), "loop_staged_split",
       "spread_staged"},
      {with(Winners::indices_i64, pool(max, window(2, 1, 3), {{2, 67, 5, 9, 8}, f64, last})),
       "tile_staged", "gather"},
      {with(Winners::indices_i32, pool(max, window(huge, 3), {{2, 2, 9, 12}, f32})), "loop_staged",
       "scatter"},
      {pool(max, window(3, 1, 18), {{2, 21, 50, 45}, f16, last}), "loop", "spread"},
      {pool(max, window(3, 1, 8), {{1, 2, 30, 40, 45}, f32}), "tile", "spread"},
      {with(Winners::indices_i64, pool(max, window(13), {{3, 5, 19, 19}, f16})), "separable_staged",
       "scatter"},
      {with(Winners::indices_i32, pool(max, window(9), {{1, 24, 50, 61}, f32, last})), "separable",
       "scatter"},
      {with(Winners::indices_i64, pool(max, window(6, 1, 2), {{1, 2, 150, 130}, f64})),
       "separable_staged", "scatter"},
      {pool(min, window(3, 2), {{2, 16, 23, 18}, f16, last}), "tile", "gather"},
      {with(Winners::indices_i64, pool(max, window(31), {{1, 3, 100, 121}, bf16, last})),
       "separable_staged", "scatter"},
      {pool(average, bins(4), {{3, 37, 8, 8}, f16}), "tile_staged", "gather_staged"},
      {pool(average, bins(2), {{3, 5, 16, 32}, f32}), "tile", "spread_staged"},
      {pool(average, bins(1), {{2, 3, 200, 360}, bf16}), "loop_split", "spread_staged"},
      {pool(max, {.kernel = 64, .before = 64, .after = 70}, {{2, 4, 100}, f32}), "loop_staged",
       "scatter"},
      {pool(lp, window(3, 2), {{2, 3, 12, 9}, f32}), "loop", "loop+spread"},
  };
}

/// Long windows along one axis or several, with idle axes among them. Many go in stages.
inline Pool long_pool(std::uint64_t seed) {
  conformance::Dice dice(seed);
  const int rank = dice.pick({1, 2, 2, 3});
  const PoolKind kind = dice.pick({PoolKind::max, PoolKind::average});
  Pool op{
      .pooling = {.kind = kind, .rank = rank, .count_include_pad = dice.pick({false, true})},
      .x = {{dice.pick({1, 2}), dice.pick({1, 3, 8, 17})},
            dice.pick({DType::f32, DType::f32, DType::f16, DType::f16, DType::bf16, DType::f64}),
            dice.pick({MemoryFormat::channels_first, MemoryFormat::channels_last})}};
  for (Axis& axis : op.pooling.pooled_axes()) {
    axis = rank == 1   ? window(dice.pick({33, 64, 201, 1000, 4096}), dice.pick({1, 1, 2, 3, 4}))
           : rank == 2 ? window(dice.pick({1, 3, 9, 35, 150, 300}), dice.pick({1, 1, 1, 2}))
                       : window(dice.pick({1, 5, 7, 9, 40}), dice.pick({1, 1, 1, 2}));
    axis.input = rank == 1   ? dice.pick({50, 333, 900})
                 : rank == 2 ? dice.pick({19, 30, 41})
                             : dice.pick({9, 12});
    axis = Axis::sliding(axis, dice.pick({false, true}));
    op.x.shape.push_back(axis.input);
  }
  if (dice.one_in(4)) op.x.dtype = dice.pick({DType::u8, DType::i8});
  if (kind == PoolKind::average) op.pooling.divisor_override = dice.pick({0, 0, 0, 7});
  if (kind == PoolKind::max)
    op.winners = dice.pick({Winners::none, Winners::saved, Winners::saved, Winners::indices_i32});
  if (kind == PoolKind::max && dice.one_in(3)) op.pooling.kind = PoolKind::min;
  return op;
}

/// Widely dilated windows on channels that fill no vector, of which many are read in place.
inline Pool dilated_pool(std::uint64_t seed) {
  conformance::Dice dice(seed);
  const int64_t channels = dice.pick({1, 3, 21});
  const int rank = dice.pick({1, 2, 2, 3});
  TensorType x{{1, channels == 1 ? 3 : channels},
               dice.pick({DType::f32, DType::f16}),
               channels == 1 ? MemoryFormat::channels_first : MemoryFormat::channels_last};
  for (int axis = 0; axis < rank; ++axis)
    x.shape.push_back(rank == 1   ? dice.between(2000, 5000)
                      : rank == 2 ? dice.between(60, 130)
                                  : dice.between(20, 30));
  const Axis windows = window(dice.pick({2, 3, 3, 5}), dice.pick({1, 1, 2}),
                              rank == 1 ? dice.pick({15, 200, 512}) : dice.pick({4, 7, 12, 18}));
  const Pool op = pool(dice.pick({PoolKind::max, PoolKind::average}), windows, x);
  return op.winners != Winners::none && dice.one_in(3) ? with(Winners::indices_i64, op) : op;
}

/// Windows that tile rows of whole vectors, which are then read in place.
inline Pool tiling_pool(std::uint64_t seed) {
  conformance::Dice dice(seed);
  TensorType x{{dice.pick({1, 3}), dice.pick({1, 7})},
               dice.pick({DType::f32, DType::f16, DType::bf16, DType::f64, DType::u8, DType::i8})};
  Pooling pooling{.kind = dice.pick({PoolKind::average, PoolKind::max, PoolKind::min}),
                  .rank = dice.pick({1, 2, 2, 3})};
  for (Axis& axis : pooling.pooled_axes()) {
    const bool is_row = &axis == &pooling.axes[2];
    const int64_t kernel = is_row ? dice.pick({2, 4, 8, 16, 48, 2000}) : dice.pick({1, 2, 3, 9});
    const int64_t output =
        is_row && kernel < 16 ? dice.pick({2, 6, 8, 24}) : dice.pick({1, 1, 2, 5});
    axis = Axis::bins(kernel * output, output);
    x.shape.push_back(axis.input);
  }
  return {pooling, x};
}

/// Stands in for a card of that compute capability.
inline cuda::Gpu imagined_gpu(int architecture) {
  const int shared_kib = architecture >= 90 ? 227 : architecture >= 80 ? 99 : 64;
  return {.architecture = architecture, .multiprocessors = 40, .shared_bytes = shared_kib * 1024};
}

inline std::vector<cuda::pool::Task> both_directions(const Pool& op, double factor = 0) {
  return {cuda::pool::Task(op), cuda::pool::Task(PoolBackward{op, factor})};
}

}  // namespace tarn::testing
