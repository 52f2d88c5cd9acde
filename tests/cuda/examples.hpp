#pragma once

// Small operators that between them reach every kernel design.

#include <string>
#include <vector>

#include "backends/cuda/pool/pool.hpp"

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
      .winners = kind == PoolKind::max ? Winners::saved : Winners::none};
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
      {pool(max, bins(3), {{2, 24, 20, 13}, f16, last}), "loop", "spread"},
      {pool(average, bins(6), {{5, 3, 65, 70}, f32}), "loop_staged", "spread_staged"},
      {pool(max, bins(7), {{9, 5, 18, 25}, f16}), "loop_staged", "spread_staged"},
      {pool(max, bins(1), {{1, 8, 70, 90}, f32, last}), "loop_split", "spread"},
      {pool(average, bins(1), {{1, 3, 150, 171}, bf16, last}), "loop_staged_split",
       "spread_staged"},
      {with(Winners::indices_i64, pool(max, window(2, 1, 3), {{2, 67, 5, 9, 8}, f64, last})),
       "tile_staged", "gather_staged"},
      {with(Winners::indices_i32, pool(max, window(huge, 3), {{2, 2, 9, 12}, f32})), "loop_staged",
       "spread_staged"},
      {pool(lp, window(3, 2), {{2, 3, 12, 9}, f32}), "loop", "loop+spread"},
  };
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
