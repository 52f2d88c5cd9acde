#include "backends/cuda/pool/pool.hpp"

#include <future>

#include "backends/cuda/pool/sizes.hpp"
#include "backends/cuda/pool/stages.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace pool {
namespace {

/// They compile side by side, so that a first call does not wait for each in turn.
std::vector<Kernel> kernels_of(const std::vector<Task>& tasks, const Gpu& gpu) {
  std::vector<std::future<Kernel>> others;
  for (const Task& task : std::span(tasks).subspan(1))
    others.push_back(std::async(std::launch::async, kernel_for_size, task, gpu));
  std::vector<Kernel> kernels{kernel_for_size(tasks[0], gpu)};
  for (std::future<Kernel>& other : others) kernels.push_back(other.get());
  return kernels;
}

struct Stage {
  Kernel kernel;
  /// Where its result and its own scratch lie in the scratch, and its winners in the saved bytes.
  int64_t result_at = 0;
  int64_t scratch_at = 0;
  int64_t winners_at = 0;
};

void run_in_turn(const std::vector<Stage>& stages, bool backward, const Buffers& buffers) {
  const void* source = buffers.in[0];
  for (const Stage& stage : stages) {
    void* target =
        &stage == &stages.back() ? buffers.out[0] : advanced(buffers.scratch, stage.result_at);
    stage.kernel.run({{source, backward ? advanced(buffers.in[1], stage.winners_at) : nullptr},
                      {target, backward ? nullptr : advanced(buffers.out[1], stage.winners_at)},
                      advanced(buffers.scratch, stage.scratch_at),
                      buffers.stream});
    source = target;
  }
}

Kernel chained(const std::vector<Task>& tasks, Winners winners, const Gpu& gpu) {
  const std::vector<Kernel> kernels = kernels_of(tasks, gpu);
  const bool backward = tasks[0].backward;
  Kernel whole;
  std::vector<Stage> stages;
  for (const Kernel& kernel : kernels) {
    whole.name += (stages.empty() ? "" : "+") + kernel.name;
    stages.push_back({.kernel = kernel,
                      .scratch_at = append_scratch(whole.scratch_bytes, kernel.scratch_bytes)});
  }
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (i + 1 < tasks.size())
      stages[i].result_at = append_scratch(whole.scratch_bytes, tasks[i].result_bytes());
    // Winners lie in the order of the forward pass.
    const std::size_t saver = backward ? tasks.size() - 1 - i : i;
    if (winners == Winners::saved)
      stages[saver].winners_at = append_scratch(whole.saved_bytes, tasks[saver].winners_bytes());
  }
  whole.run = kernels[0].run;
  if (stages.size() > 1) whole.run = std::bind_front(run_in_turn, stages, backward);
  return whole;
}

/// Finds the norms again, into scratch, and then spreads the gradient.
Kernel lp_gradient(const PoolBackward& op, const Gpu& gpu) {
  const Task norms = Task::norms_of(op.forward);
  const std::vector<Kernel> kernels = kernels_of({norms, Task(op)}, gpu);
  Kernel whole{.name = kernels[0].name + "+" + kernels[1].name,
               .run = {},
               .scratch_bytes = norms.result_bytes()};
  const int64_t rest_at = append_scratch(whole.scratch_bytes, kernels[0].scratch_bytes);
  whole.run = [kernels, rest_at](const Buffers& buffers) {
    const void* dy = buffers.in[0];
    const void* x = buffers.in[1];
    kernels[0].run({{x}, {buffers.scratch}, advanced(buffers.scratch, rest_at), buffers.stream});
    kernels[1].run({{dy, buffers.scratch, x}, buffers.out, nullptr, buffers.stream});
  };
  return whole;
}

}  // namespace
}  // namespace pool

Kernel kernel_for(const Gpu& gpu, const Pool& op) {
  return pool::chained(pool::stages_of(op, gpu), op.winners, gpu);
}

Kernel kernel_for(const Gpu& gpu, const PoolVariant& op) {
  std::vector<pool::Task> tasks = pool::stages_of(op.pool, gpu);
  for (pool::Task& task : tasks) task.last_nan_wins = op.last_nan_wins;
  return pool::chained(tasks, op.pool.winners, gpu);
}

Kernel kernel_for(const Gpu& gpu, const PoolBackward& op) {
  if (op.forward.pooling.kind == PoolKind::lp) return pool::lp_gradient(op, gpu);
  return pool::chained(pool::stages_of(op, gpu), op.forward.winners, gpu);
}

}  // namespace tarn::cuda
