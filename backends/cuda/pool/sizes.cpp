#include "backends/cuda/pool/sizes.hpp"

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <set>

#include "backends/cuda/graph.hpp"
#include "backends/cuda/pool/runner.hpp"

namespace tarn::cuda::pool {
namespace {

using Clock = std::chrono::steady_clock;

/// A layer's sizes that need not come back to get kernels of their own.
constexpr std::size_t first_sizes = 4;
/// Compiling for the others may take so long, and then one part in so many of the process's time.
constexpr std::chrono::seconds first_allowance(30);
constexpr int share_of_time = 20;

/// What tells a task from those of other layers, whatever its size.
std::vector<int64_t> layer_of(const Task& task, const Design& design) {
  std::vector<int64_t> layer{static_cast<int64_t>(task.kind),
                             static_cast<int64_t>(task.dtype),
                             static_cast<int64_t>(task.result_dtype),
                             static_cast<int64_t>(task.labels),
                             task.negates ? 1 : 0,
                             task.last_nan_wins ? 1 : 0,
                             task.backward ? 1 : 0,
                             task.channels,
                             task.inner() > 1 && !task.folds_lanes() ? 1 : 0};
  // The windows of loops may follow the size, so they do not tell layers apart.
  for (const Axis& axis : task.axes) {
    if (design.unrolls_windows())
      layer.insert(layer.end(), {axis.kernel, axis.stride, axis.dilation});
  }
  return layer;
}

/// Decides which kernels of a fixed size are compiled.
class Ration {
 public:
  bool allows_at_once(const Task& task, const Variant& fixed) {
    const Source source = fixed.source(task);
    const std::scoped_lock lock(mutex_);
    std::set<Source>& granted = granted_[layer_of(task, fixed.design)];
    if (granted.size() < first_sizes) granted.insert(source);
    return granted.contains(source);
  }

  /// Nothing while the time for compiling is used up, or the GPU is full.
  std::optional<Kernel> for_recurring_size(const Task& task, const Variant& fixed, const Gpu& gpu) {
    const Clock::time_point start = Clock::now();
    if (spent_.load() > first_allowance + (start - opened_) / share_of_time) return std::nullopt;
    std::optional<Kernel> kernel;
    try {
      kernel = kernel_of(task, fixed, gpu);
    } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the general kernel serves.
    }
    const std::scoped_lock lock(mutex_);
    spent_ = spent_.load() + (Clock::now() - start);
    if (kernel) granted_[layer_of(task, fixed.design)].insert(fixed.source(task));
    return kernel;
  }

 private:
  std::mutex mutex_;
  std::map<std::vector<int64_t>, std::set<Source>> granted_;
  Clock::time_point opened_ = Clock::now();
  std::atomic<Clock::duration> spent_{};
};

/// Never destroyed, like the devices that use it.
Ration& ration() {
  static auto* const shared = new Ration;
  return *shared;
}

/// Runs the kernel for any size until this size has come back often enough.
class OnTrial {
 public:
  OnTrial(const Task& task, const Variant& fixed, Gpu gpu, Kernel general)
      : task_(task), fixed_(fixed), gpu_(std::move(gpu)), general_(std::move(general)) {}

  void run(const Buffers& buffers) { kernel_on(buffers.stream).run(buffers); }

 private:
  const Kernel& kernel_on(Stream stream) {
    const std::scoped_lock lock(mutex_);
    if (own_) return *own_;
    const CurrentGpu current(gpu_.index);
    if (capturing_graph(stream) != nullptr) {
      mark_capture_as_provisional();
    } else if (++runs_ >= settling_runs) {
      own_ = ration().for_recurring_size(task_, fixed_, gpu_);
    }
    return own_ ? *own_ : general_;
  }

  Task task_;
  Variant fixed_;
  Gpu gpu_;
  Kernel general_;
  std::mutex mutex_;
  int64_t runs_ = 0;
  std::optional<Kernel> own_;
};

}  // namespace

Kernel kernel_for_size(const Task& task, const Gpu& gpu) {
  const Variant fixed = variant_of(task, gpu, true);
  if (ration().allows_at_once(task, fixed)) return kernel_of(task, fixed, gpu);
  Kernel kernel = kernel_of(task, variant_of(task, gpu, false), gpu);
  kernel.scratch_bytes = std::max(kernel.scratch_bytes, Launch(task, fixed, gpu).scratch_bytes);
  kernel.run = std::bind_front(&OnTrial::run, std::make_shared<OnTrial>(task, fixed, gpu, kernel));
  return kernel;
}

}  // namespace tarn::cuda::pool
