#include "backends/simd/gather.hpp"

#include <algorithm>

namespace tarn::simd {
namespace {

constexpr int64_t fewest_for_threads = 1 << 15;
/// The lanes that one thread scatters. No two threads then add to one cell.
constexpr int64_t lanes_each = 128;

struct Lines {
  explicit Lines(const Gather& op)
      : outer(op.outer()),
        length(op.length()),
        count(op.count),
        inner(op.inner()),
        per_element(op.index_per_element) {}

  /// Calls `visit(in y, in x or -1, count)` for runs of the lanes `begin` to `end` in row `i` of
  /// one block of y.
  void each_run(const int64_t* indices, int64_t block, int64_t i, int64_t begin, int64_t end,
                const auto& visit) const {
    const int64_t row = (block * count + i) * inner;
    const auto take = [&](int64_t index, int64_t lane, int64_t lanes) {
      const bool is_inside = index >= 0 && index < length;
      visit(row + lane, is_inside ? (block * length + index) * inner + lane : -1, lanes);
    };
    if (!per_element) return take(indices[i], begin, end - begin);
    for (int64_t lane = begin; lane < end; ++lane) take(indices[row + lane], lane, 1);
  }

  int64_t outer, length, count, inner;
  bool per_element;
};

template <class T>
void gather(const Lines& lines, const Buffers& buffers) {
  const auto* x = static_cast<const T*>(buffers.in[0]);
  auto* y = static_cast<T*>(buffers.out[0]);
  const bool is_large = lines.outer * lines.count * lines.inner > fewest_for_threads;
#pragma omp parallel for collapse(2) firstprivate(lines) if (is_large)
  for (int64_t block = 0; block < lines.outer; ++block) {
    for (int64_t i = 0; i < lines.count; ++i) {
      lines.each_run(static_cast<const int64_t*>(buffers.in[1]), block, i, 0, lines.inner,
                     [&](int64_t to, int64_t from, int64_t count) {
                       if (from < 0)
                         std::fill_n(y + to, count, T{});
                       else if (count == 1)
                         y[to] = x[from];
                       else
                         std::copy_n(x + from, count, y + to);
                     });
    }
  }
}

template <class T, bool Adds>
void scatter(const Lines& lines, const Buffers& buffers) {
  const auto* dy = static_cast<const T*>(buffers.in[0]);
  auto* dx = static_cast<T*>(buffers.out[0]);
  const int64_t strips = ceil_div(lines.inner, lanes_each);
  const bool is_large =
      lines.outer * (lines.count + lines.length) * lines.inner > fewest_for_threads;
#pragma omp parallel for firstprivate(lines) if (is_large)
  for (int64_t job = 0; job < lines.outer * strips; ++job) {
    const int64_t outer = job / strips;
    const int64_t begin = job % strips * lanes_each;
    const int64_t end = std::min(begin + lanes_each, lines.inner);
    T* block = dx + outer * lines.length * lines.inner;
    if (strips == 1) std::fill_n(block, lines.length * lines.inner, T{});
    for (int64_t row = 0; strips > 1 && row < lines.length; ++row)
      std::fill(block + row * lines.inner + begin, block + row * lines.inner + end, T{});
    for (int64_t row = 0; row < lines.count; ++row) {
      lines.each_run(static_cast<const int64_t*>(buffers.in[1]), outer, row, begin, end,
                     [&](int64_t from, int64_t to, int64_t count) {
                       for (int64_t i = 0; to >= 0 && i < count; ++i) {
                         if constexpr (Adds)
                           dx[to + i] += dy[from + i];
                         else
                           dx[to + i] = dy[from + i];
                       }
                     });
    }
  }
}

}  // namespace

Kernel kernel_for(const Gather& op) {
  return {"gather", std::bind_front(visit_dtype(op.x.dtype, []<class T>(T) { return &gather<T>; }),
                                    Lines(op))};
}

Kernel kernel_for(const ScatterAdd& op) {
  return {"scatter_add", std::bind_front(op.forward.x.dtype == DType::f32 ? scatter<float, true>
                                                                          : scatter<double, true>,
                                         Lines(op.forward))};
}

Kernel kernel_for(const Put& op) {
  const auto put = visit_dtype(op.inverse.x.dtype, []<class T>(T) { return &scatter<T, false>; });
  return {"put", std::bind_front(put, Lines(op.inverse))};
}

}  // namespace tarn::simd
