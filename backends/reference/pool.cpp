// The specification of pooling: one plane at a time, one window at a time, in double precision.

#include <omp.h>

#include <cmath>

#include "backends/reference/kernels.hpp"
#include "backends/reference/values.hpp"

namespace tarn::reference {
namespace {

using Values = Eigen::Map<Eigen::ArrayXd>;

/// The input cells of one output.
struct Box {
  const Pooling& pooling;
  std::array<Window, 3> windows;

  Box(const Pooling& of, int64_t output) : pooling(of), windows{} {
    for (int axis = 2; axis >= 0; output /= pooling.axes[axis--].output) {
      windows[axis] = pooling.axes[axis].window(output % pooling.axes[axis].output);
    }
  }

  /// In row-major order.
  void each_cell(auto visit) const {
    const auto& [depth, height, width] = pooling.axes;
    for (int64_t i = 0; i < windows[0].count; ++i) {
      for (int64_t j = 0; j < windows[1].count; ++j) {
        const int64_t row = (windows[0].first + i * depth.dilation) * height.input +
                            windows[1].first + j * height.dilation;
        for (int64_t k = 0; k < windows[2].count; ++k)
          visit(row * width.input + windows[2].first + k * width.dilation);
      }
    }
  }

  double average(const Values& x) const {
    double sum = 0;
    each_cell([&](int64_t cell) { sum += x[cell]; });
    return sum / pooling.divisor(windows);
  }

  int64_t winner(const Values& x) const {
    const double sign = pooling.kind == PoolKind::min ? -1 : 1;
    int64_t best = -1;
    each_cell([&](int64_t cell) {
      if (best < 0 || sign * x[cell] > sign * x[best] ||
          (std::isnan(x[cell]) && !std::isnan(x[best])))
        best = cell;
    });
    return best;
  }

  double norm(const Values& x) const {
    // Scaled by the largest magnitude, so that no power overflows.
    double largest = 0;
    each_cell([&](int64_t cell) {
      if (std::isnan(x[cell]) || std::abs(x[cell]) > largest) largest = std::abs(x[cell]);
    });
    if (largest == 0 || !std::isfinite(largest)) return largest;
    double sum = 0;
    each_cell([&](int64_t cell) { sum += std::pow(std::abs(x[cell]) / largest, pooling.p); });
    return largest * std::pow(sum, 1 / pooling.p);
  }
};

/// One plane in a thread's scratch, and its place in the buffers.
struct Plane {
  Run input;
  Run output;
  Values x;
  Values dx;
  Values y;
  Values winners;
};

DType winners_dtype(const Pool& op) {
  return op.winners == Winners::indices_i32 ? DType::i32 : DType::i64;
}

void forward(const Pool& op, const Buffers& buffers, Plane& plane) {
  const double beaten_by_all = op.pooling.kind == PoolKind::min ? HUGE_VAL : -HUGE_VAL;
  widen(buffers.in[0], op.x.dtype, plane.input, plane.x);
  for (int64_t i = 0; i < plane.y.size(); ++i) {
    const Box box(op.pooling, i);
    if (op.pooling.has_winners()) {
      const int64_t winner = box.winner(plane.x);
      plane.y[i] = winner < 0 ? beaten_by_all : plane.x[winner];
      plane.winners[i] = static_cast<double>(winner);
    } else {
      plane.y[i] = op.pooling.kind == PoolKind::average ? box.average(plane.x) : box.norm(plane.x);
    }
  }
  if (!is_floating(op.x.dtype)) plane.y = plane.y.rint();
  narrow(plane.y, buffers.out[0], op.x.dtype, plane.output);
  if (op.winners != Winners::none)
    narrow(plane.winners, buffers.out[1], winners_dtype(op), plane.output);
}

void add_gradient(const Box& box, int64_t output, Plane& plane) {
  const double dy = plane.y[output];
  switch (box.pooling.kind) {
    case PoolKind::average: {
      const double share = dy / box.pooling.divisor(box.windows);
      return box.each_cell([&](int64_t cell) { plane.dx[cell] += share; });
    }
    case PoolKind::max:
    case PoolKind::min:
      return box.each_cell([&](int64_t cell) {
        if (static_cast<double>(cell) == plane.winners[output]) plane.dx[cell] += dy;
      });
    case PoolKind::lp: {
      const double norm = box.norm(plane.x);
      return box.each_cell([&](int64_t cell) {
        const double x = plane.x[cell];
        if (x != 0)
          plane.dx[cell] += dy * std::copysign(std::pow(std::abs(x) / norm, box.pooling.p - 1), x);
      });
    }
  }
}

void backward(const PoolBackward& op, const Buffers& buffers, Plane& plane) {
  const Pool& pool = op.forward;
  const DType dtype = pool.x.dtype;
  widen(buffers.in[0], dtype, plane.output, plane.y);
  if (pool.pooling.kind == PoolKind::max)
    widen(buffers.in[1], winners_dtype(pool), plane.output, plane.winners);
  if (pool.pooling.kind == PoolKind::lp) widen(buffers.in[1], dtype, plane.input, plane.x);
  if (op.factor == 0) {
    plane.dx.setZero();
  } else {
    widen(buffers.out[0], dtype, plane.input, plane.dx);
    plane.dx *= op.factor;
  }
  for (int64_t i = 0; i < plane.y.size(); ++i) add_gradient(Box(pool.pooling, i), i, plane);
  narrow(plane.dx, buffers.out[0], dtype, plane.input);
}

Kernel each_plane(const Pool& op, std::string name,
                  std::function<void(const Buffers&, Plane&)> work) {
  const int64_t inputs = op.pooling.input_cells();
  const int64_t outputs = op.pooling.output_cells();
  const int64_t inner = op.inner();
  const int64_t planes = op.outer() * inner;
  const int64_t per_thread = checked_mul(checked_add(inputs, outputs), 2);
  const bool small = checked_mul(planes, per_thread) < 65536;
  const int threads =
      small ? 1 : static_cast<int>(std::min<int64_t>(omp_get_max_threads(), planes));

  auto run = [=, work = std::move(work)](const Buffers& buffers) {
#pragma omp parallel for num_threads(std::min(threads, omp_get_max_threads()))
    for (int64_t i = 0; i < planes; ++i) {
      double* memory = static_cast<double*>(buffers.scratch) + omp_get_thread_num() * per_thread;
      Plane plane{.input = {i / inner * inputs * inner + i % inner, inner},
                  .output = {i / inner * outputs * inner + i % inner, inner},
                  .x = {memory, inputs},
                  .dx = {memory + inputs, inputs},
                  .y = {memory + 2 * inputs, outputs},
                  .winners = {memory + 2 * inputs + outputs, outputs}};
      work(buffers, plane);
    }
  };
  return {.name = std::move(name),
          .run = std::move(run),
          .scratch_bytes = checked_mul(per_thread, threads * size_of(DType::f64)),
          .saved_bytes = op.winners == Winners::saved ? planes * outputs * size_of(DType::i64) : 0};
}

}  // namespace

Kernel kernel_for(const Pool& op) {
  return each_plane(op, "pool",
                    [op](const Buffers& buffers, Plane& plane) { forward(op, buffers, plane); });
}

Prepared kernel_for(const PoolVariant& op) {
  if (op.last_nan_wins) return Declined{"the first NaN wins here"};
  return kernel_for(op.pool);
}

Kernel kernel_for(const PoolBackward& op) {
  return each_plane(op.forward, "pool_backward",
                    [op](const Buffers& buffers, Plane& plane) { backward(op, buffers, plane); });
}

}  // namespace tarn::reference
