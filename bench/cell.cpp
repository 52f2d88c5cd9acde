#include "bench/cell.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <tarn/plan.hpp>

namespace tarn::bench {
namespace {

/// Of a latency row, before the device is waited for.
constexpr int calls_per_round = 100;

/// The first channels of the first image, or the last of the last, in f64 on the reference.
Tensor corner(const Tensor& tensor, int64_t channels, bool last) {
  const int64_t image = last ? tensor.shape()[0] - 1 : 0;
  const int64_t channel = last ? tensor.shape()[1] - channels : 0;
  return tensor.slice(0, image, image + 1)
      .slice(1, channel, channel + channels)
      .to(Device("reference"))
      .to(DType::f64);
}

bool close(const Tensor& actual, const Tensor& expected, DType dtype) {
  const double rounding = dtype == DType::bf16 ? 0x1p-8 : dtype == DType::f16 ? 0x1p-11 : 1e-5;
  const double least = is_floating(dtype) ? 1e-5 : 0.5;
  return std::ranges::equal(
      actual.to_vector<double>(), expected.to_vector<double>(), [&](double got, double wanted) {
        return got == wanted || std::abs(got - wanted) <= rounding * std::abs(wanted) + least;
      });
}

/// The reference is too slow for whole tensors, so it checks both ends. `dx` may be undefined.
bool is_right(const Workload& workload, const Tensor& x, const Tensor& dy, const Tensor& y,
              const Tensor& dx) {
  const int64_t channels =
      std::clamp<int64_t>(200'000 / workload.pooling().input_cells(), 1, x.shape()[1]);
  return std::ranges::all_of(std::array{false, true}, [&](bool last) {
    const auto part = [&](const Tensor& tensor) { return corner(tensor, channels, last); };
    nn::Saved saved;
    return close(part(y), workload.module->forward(part(x), saved), x.dtype()) &&
           (!dx.defined() ||
            close(part(dx), workload.module->backward(saved, part(dy)), x.dtype()));
  });
}

Pool op_of(const Cell& cell) {
  constexpr std::array winners{Winners::none, Winners::saved, Winners::indices_i64};
  const Pooling pooling = cell.workload->pooling();
  return {pooling,
          {cell.workload->shape, cell.dtype, cell.format},
          pooling.has_winners() ? winners.at(static_cast<int>(cell.pass)) : Winners::none};
}

std::string kernels_of(const Cell& cell, const Device& device) {
  const Pool op = op_of(cell);
  return device.plan(op).kernel() +
         (cell.pass == Pass::forward ? "" : " + " + device.plan(PoolBackward{op}).kernel());
}

void require_right(bool is_right, const Timing& timing, const Pool& op) {
  if (!is_right) throw Error("wrong result from " + timing.kernel + " for " + to_string(op));
}

}  // namespace

void Bench::prepare(const std::vector<Cell>& cells) const {
  // A host plan is made for the thread count of its caller, and takes no time anyway.
  if (device_.backend().is_host()) return;
#pragma omp parallel for schedule(dynamic)
  for (const Cell& cell : cells) {
    try {
      kernels_of(cell, device_);
    } catch (const Error&) {
      continue;  // `measure` meets the error again, and reports it.
    }
  }
}

double Bench::first_call(const Cell& cell) const {
  const auto seconds = [&](const Op& op) {
    const auto start = std::chrono::steady_clock::now();
    device_.plan(op);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const double forward = seconds(op_of(cell));
  return cell.pass == Pass::forward ? forward
                                    : std::max(forward, seconds(PoolBackward{op_of(cell)}));
}

Timing Bench::measure(const Cell& cell) {
  if (cell.pass == Pass::indices) return measure_from_indices(cell);
  const Workload& workload = *cell.workload;
  const bool train = cell.pass == Pass::train;
  const Pool op = op_of(cell);
  Timing timing{.kernel = kernels_of(cell, device_), .peer = {}};
  timing.copy = (train ? 2 : 1) * time_copy(workload, op.x.bytes() + op.y().bytes());

  Problem problem{op,
                  train,
                  random_sets(op.x),
                  random_sets(op.y()),
                  std::vector<Tensor>(rotation),
                  std::vector<Tensor>(rotation)};
  const Call ours = [&](int set) {
    // Freed first, so that each set keeps its own outputs.
    problem.y[set] = {};
    if (!train) {
      problem.y[set] = workload.module->forward(problem.x[set]);
      return;
    }
    nn::Saved saved;
    problem.y[set] = workload.module->forward(problem.x[set], saved);
    problem.dx[set] = {};
    problem.dx[set] = workload.module->backward(saved, problem.dy[set]);
  };
  ours(0);
  require_right(is_right(workload, problem.x[0], problem.dy[0], problem.y[0], problem.dx[0]),
                timing, op);
  timing.ours = time(workload, ours);

  const Call peer = with_peer_ && op.pooling.kind <= PoolKind::max ? rig_->peer(problem) : Call();
  if (!peer) return timing;
  problem.y[0] = Tensor::full(op.y(), 0, device_);
  peer(0);
  // Only y: peers differ in who takes the gradient of a tie.
  if (!is_right(workload, problem.x[0], {}, problem.y[0], {})) return timing;
  if (workload.is_latency || device_.backend().is_host()) {
    std::tie(timing.ours, timing.peer) =
        wall_times(ours, peer, device_, workload.is_latency ? calls_per_round : rotation);
  } else {
    timing.peer = time(workload, peer);
  }
  return timing;
}

Timing Bench::measure_from_indices(const Cell& cell) {
  const Workload& workload = *cell.workload;
  const Pool op = op_of(cell);
  const std::vector<Tensor> x = random_sets(op.x);
  const std::vector<Tensor> dy = random_sets(op.y());
  const std::vector<Tensor> dx = random_sets(op.x);
  std::vector<nn::WithIndices> pooled;
  pooled.reserve(rotation);
  for (const Tensor& input : x) pooled.push_back(nn::pool_with_indices(input, op.pooling));
  const Call ours = [&](int set) {
    nn::pool_backward_from_indices(op.pooling, pooled[set].indices, dy[set], dx[set]);
  };
  ours(0);
  Timing timing{.kernel = device_.plan(PoolBackward{op}).kernel(), .peer = {}};
  require_right(is_right(workload, x[0], dy[0], pooled[0].values, dx[0]), timing, op);
  timing.copy =
      time_copy(workload, op.x.bytes() + op.y().bytes() + pooled[0].indices.type().bytes());
  timing.ours = time(workload, ours);
  return timing;
}

std::vector<Tensor> Bench::random_sets(const TensorType& type) {
  constexpr int64_t shift = 4099;
  const int64_t count = type.shape.elements();
  if (!noise_.defined() || noise_.shape()[0] < count + rotation * shift)
    noise_ = Tensor::random({count + rotation * shift}, device_);
  std::vector<Tensor> sets;
  for (int set = 0; set < rotation; ++set) {
    const Tensor& tensor = sets.emplace_back(type, device_);
    const Tensor noise = noise_.slice(0, set * shift, set * shift + count);
    Tensor::borrow(tensor.raw_data(), {{count}, type.dtype}, device_)
        .copy_from(is_floating(type.dtype) ? noise : (noise + 1) * 64);
  }
  return sets;
}

double Bench::time(const Workload& workload, const Call& call) {
  return workload.is_latency ? wall_time(call, device_, calls_per_round) : rig_->time(call);
}

double Bench::time_copy(const Workload& workload, int64_t bytes) {
  // A copy reads half of the bytes and writes the other half.
  const TensorType half{{ceil_div(bytes, 8)}};
  const std::vector<Tensor> from = random_sets(half);
  const std::vector<Tensor> to = random_sets(half);
  const Call copy = [&](int set) {
    rig_->copy(to[set].raw_data(), from[set].raw_data(), half.bytes());
  };
  return std::min({time(workload, copy), time(workload, copy), time(workload, copy)});
}

}  // namespace tarn::bench
