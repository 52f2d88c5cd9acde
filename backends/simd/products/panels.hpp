#pragma once

// The right side of a product is packed into panels, each a few vectors wide. A job is a block of
// rows times one panel. Each sum adds its terms in one order, however the jobs are shared out.

#include "backends/simd/products/kernels.hpp"
#include "backends/simd/threads.hpp"

namespace tarn::simd {

inline constexpr int64_t float_bytes = sizeof(float);

struct Panels {
  Panels(const Products& products, int64_t all_columns, int64_t all_terms);

  int64_t columns_of(int64_t panel) const { return std::min(width, columns - panel * width); }
  /// Likewise in whole vectors.
  int64_t pitch_of(int64_t panel) const { return round_up(columns_of(panel), lanes); }
  int64_t start_of(int64_t panel) const { return panel * width * terms; }
  int64_t bytes() const { return checked_mul(round_up(columns, lanes), terms * float_bytes); }

  /// From `[column][channel][tap]` to `[term][column]`, in which the terms are `[tap][channel]`.
  void pack(const float* weight, int64_t taps, int64_t panel, float* to) const;
  /// `Kernel::pack`, which does that for every panel, or calls `pack_one(weight, panel, to)`.
  std::function<void(const Buffers&)> packer(int64_t taps) const;
  std::function<void(const Buffers&)> packer(
      const std::function<void(const float*, int64_t, float*)>& pack_one) const;

  int64_t lanes, columns, terms, width, count;
};

/// The rows in blocks of nearly equal size.
struct Blocks {
  /// `work` is in cycles, and each thread gets `scratch_each(rows of the largest block)` bytes.
  Blocks(int64_t all_rows, int64_t most_rows, const Panels& all_panels, bool shares_panels,
         int64_t work, const std::function<int64_t(int64_t)>& scratch_each);

  /// Calls `begin(rows, scratch)` for each block that a thread comes to, and then
  /// `multiply(rows, panel, scratch)` for each of its panels that the thread has.
  void run(void* scratch, const auto& begin, const auto& multiply) const {
    team.run(scratch, [&](Range jobs, std::byte* own) {
      for (int64_t job = jobs.begin; job < jobs.end; ++job) {
        const int64_t block = job / panels;
        const Range its{rows * block / count, rows * (block + 1) / count};
        if (job == jobs.begin || job % panels == 0) begin(its, own);
        multiply(its, job % panels, own);
      }
    });
  }

  int64_t largest() const { return ceil_div(rows, count); }

  int64_t rows, panels, count;
  Team team;
};

/// Runs of terms, in chunks whose part of a panel stays in the second-level cache.
class Terms {
 public:
  void add(Range run);
  /// `product` is without its runs.
  void multiply(const Products& products, Product product) const;

 private:
  std::vector<std::vector<Range>> chunks_;
  int64_t room_ = 0;
};

}  // namespace tarn::simd
