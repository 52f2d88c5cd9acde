#pragma once

// Moves a tile between an operand's memory and a register, which is a flat array in the cache.

#include "backends/simd/fused/arithmetic.hpp"

namespace tarn::simd::fused {

/// The type that a register holds values of `dtype` in: f32, f64 or i64.
constexpr DType register_type(DType dtype) {
  return dtype == DType::f64                             ? dtype
         : is_floating(dtype) || dtype == DType::boolean ? DType::f32
                                                         : DType::i64;
}

/// Where a tile's elements lie, in row-major order, from its first one.
class Access {
 public:
  Access() = default;
  Access(const Shape& tile, const Shape& strides);

  bool is_contiguous() const { return starts_.size() == 1 && (step_ == 1 || length_ == 1); }
  bool is_one_element() const { return starts_.size() == 1 && (step_ == 0 || length_ == 1); }

  // Each takes the first `count` elements of the tile.
  void load(const Arithmetic& arithmetic, DType dtype, const void* from, void* to,
            int64_t count) const;
  /// The register holds values of the type `held`.
  void store(const Arithmetic& arithmetic, DType held, const void* from, DType dtype, void* to,
             int64_t count) const;
  void number(int64_t first, int64_t* to, int64_t count) const;

  /// Calls `visit(offset, position in the tile, count)` for each run, whose elements lie `step()`
  /// apart.
  void each_run(int64_t count, const auto& visit) const {
    for (int64_t run = 0; run * length_ < count; ++run)
      visit(starts_[run], run * length_, std::min(length_, count - run * length_));
  }
  int64_t step() const { return step_; }
  int64_t run_length() const { return length_; }
  /// Whether all the runs are the same contiguous elements.
  bool repeats_one_row() const { return step_ == 1 && starts_.back() == 0; }

 private:
  std::vector<int64_t> starts_{0};
  int64_t length_ = 1;
  int64_t step_ = 0;
};

}  // namespace tarn::simd::fused
