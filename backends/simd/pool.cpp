// Picks a stencil, jobs or a scatter for each pooling operator.

#include "backends/simd/pool.hpp"

#include <limits>

#include "backends/simd/job.hpp"
#include "backends/simd/scatter.hpp"
#include "backends/simd/stencil.hpp"
#include "core/src/ops/pool.hpp"
#include "core/src/scratch.hpp"

namespace tarn::simd {
namespace {

/// The same instruction sets, in the family that serves `op`.
Targets targets_for(const Pool& op, const Means& means) {
  const DType real = op.pooling.kind == PoolKind::lp ? DType::f64
                     : is_floating(op.x.dtype)       ? at_least_f32(op.x.dtype)
                                                     : dtype_for_integers(op.pooling);
  const bool is_min = op.pooling.kind == PoolKind::min;
  const Targets all =
      real == DType::f32
          ? (is_min ? supported_targets<float, true>() : supported_targets())
          : (is_min ? supported_targets<double, true>() : supported_targets<double>());
  return all.last(means.targets.size());
}

Array input(const Buffers& buffers, int i, DType dtype) {
  return {const_cast<void*>(buffers.in[i]), dtype};
}

Declined too_large() { return {"one window needs more scratch than a thread may take"}; }

/// The winners are an output, unless it is the gradient of a maximum.
Kernel as_kernel(Stencil made, DType dtype, DType winner_dtype) {
  const auto stencil = std::make_shared<const Stencil>(std::move(made));
  return {.name = stencil->chunks.empty() ? "stencil" : "stencil_in_chunks",
          .run = [=](const Buffers& buffers) {
            Cells from{input(buffers, 0, dtype)};
            Cells to{{buffers.out[0], dtype}};
            if (stencil->sums_winners) from.winners = input(buffers, 1, DType::u8);
            if (stencil->merge == Merge::argmax) to.winners = {buffers.out[1], winner_dtype};
            stencil->run(from, to);
          }};
}

Prepared in_jobs(const Task& task, Targets targets, DType dtype, DType winner_dtype) {
  const std::optional<Jobs> jobs = Jobs::of(task, targets);
  if (!jobs) return too_large();
  const bool has_winners = task.merge == Merge::argmax;
  return Kernel{.name = jobs->name(),
                .run =
                    [=, jobs = *jobs](const Buffers& buffers) {
                      const Array winners{has_winners ? buffers.out[1] : nullptr, winner_dtype};
                      jobs.run({input(buffers, 0, dtype)}, {{buffers.out[0], dtype}, winners},
                               buffers.scratch);
                    },
                .scratch_bytes = jobs->scratch_bytes()};
}

Prepared saving(const Pool& op, Prepared prepared) {
  if (auto* kernel = std::get_if<Kernel>(&prepared))
    kernel->saved_bytes = WinnerCode(op).saved_bytes(op);
  return prepared;
}

/// A kernel that says whether its powers stayed in range, and a slow one for when they did not.
Prepared with_fallback(const Op& op, const Means& means, std::string name, int64_t scratch_bytes,
                       std::function<bool(const Buffers&)> attempt) {
  if (means.for_extreme_powers == nullptr) return Declined{"its Lp pooling needs the reference"};
  const auto slow = std::get<Kernel>(means.for_extreme_powers->prepare(op));
  return Kernel{.name = std::move(name),
                .run =
                    [attempt = std::move(attempt), redo = slow.run](const Buffers& buffers) {
                      if (!attempt(buffers)) redo(buffers);
                    },
                .scratch_bytes = std::max(scratch_bytes, slow.scratch_bytes)};
}

std::optional<Jobs> sums_of_powers(const Pool& op, Conversion::Kind result, const Means& means) {
  Task task = task_for(op, Line::forward);
  task.entry = {Conversion::power, op.pooling.p};
  task.exit = {result, op.pooling.p};
  return Jobs::of(task, targets_for(op, means));
}

Prepared lp_kernel(const Pool& op, const Means& means) {
  const std::optional<Jobs> jobs = sums_of_powers(op, Conversion::root, means);
  if (!jobs) return too_large();
  return with_fallback(op, means, "lp_" + jobs->name(), jobs->scratch_bytes(),
                       [jobs = *jobs, dtype = op.x.dtype](const Buffers& buffers) {
                         return jobs.run({input(buffers, 0, dtype)}, {{buffers.out[0], dtype}},
                                         buffers.scratch);
                       });
}

/// Gives each window a weight, in scratch, and then sums the weights over each cell.
Prepared lp_kernel(const PoolBackward& op, const Means& means) {
  const Pool& pool = op.forward;
  Task task = task_for(pool, Line::backward);
  task.exit = {Conversion::slope, pool.pooling.p};
  task.factor = op.factor;
  const std::optional<Jobs> first = sums_of_powers(pool, Conversion::weight, means);
  const std::optional<Jobs> second = Jobs::of(task, targets_for(pool, means));
  if (!first || !second) return too_large();

  int64_t bytes = checked_mul(pool.y().shape.elements(), size_of(DType::f64));
  const int64_t rest_at =
      append_scratch(bytes, std::max(first->scratch_bytes(), second->scratch_bytes()));
  const auto attempt = [weigh = *first, spread = *second, dtype = pool.x.dtype,
                        rest_at](const Buffers& buffers) {
    const Array dy = input(buffers, 0, dtype);
    const Array x = input(buffers, 1, dtype);
    const Array weights{buffers.scratch, DType::f64};
    void* rest = advanced(buffers.scratch, rest_at);
    return weigh.run({x}, {weights, dy}, rest) &&
           spread.run({weights}, {{buffers.out[0], dtype}, x}, rest);
  };
  return with_fallback(op, means, "lp_" + first->name() + "+" + second->name(), bytes, attempt);
}

}  // namespace

Prepared pool_kernel(const Pool& op, const Means& means) {
  if (op.pooling.kind == PoolKind::lp) return lp_kernel(op, means);
  const WinnerCode code(op);
  if (op.winners != Winners::none && code.largest() > std::numeric_limits<std::uint32_t>::max())
    return Declined{"its winners lie within 2^32 cells of their window's start"};

  const Targets targets = targets_for(op, means);
  Task task = task_for(op, Line::forward);
  if (!is_floating(op.x.dtype)) {
    task.entry = task.exit = {Conversion::retype};
    if (task.merge == Merge::sum) task.exit = {Conversion::round, grid_of_means(op.pooling)};
  } else if (auto stencil = means.has_stencils ? stencil_for(task, targets) : std::nullopt) {
    return saving(op, as_kernel(*std::move(stencil), op.x.dtype, code.dtype));
  }
  return saving(op, in_jobs(task, targets, op.x.dtype, code.dtype));
}

Prepared pool_kernel(const PoolBackward& op, const Means& means) {
  const Pool& pool = op.forward;
  if (pool.pooling.kind == PoolKind::lp) return lp_kernel(op, means);
  const Targets targets = targets_for(pool, means);
  Task task = task_for(pool, Line::backward);
  task.factor = op.factor;
  const bool is_max = pool.pooling.kind == PoolKind::max;
  if (means.has_stencils && (!is_max || WinnerCode(pool).dtype == DType::u8)) {
    if (std::optional<Stencil> stencil = stencil_for(task, targets))
      return saving(pool, as_kernel(*std::move(stencil), pool.x.dtype, DType::u8));
  }
  if (!is_max) return in_jobs(task, targets, pool.x.dtype, DType::u8);
  const Scatter scatter(op, targets);
  return saving(pool, Kernel{.name = "scatter",
                             .run = std::bind_front(&Scatter::run, scatter),
                             .scratch_bytes = scatter.team.scratch_bytes()});
}

}  // namespace tarn::simd
